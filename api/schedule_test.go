package api

import (
	"slices"
	"testing"
	"time"
)

func TestTimetableAcrossDaylightSaving(t *testing.T) {
	for _, c := range []struct {
		name, cron, zone, from string
		want                   []string
	}{
		{"skipped in Paris", "30 2 * * *", "Europe/Paris", "2027-03-27T00:00Z", []string{"03-27T01:30", "03-28T01:30", "03-29T00:30"}},
		{"skipped in New York", "30 2 * * *", "America/New_York", "2027-03-13T00:00Z", []string{"03-13T07:30", "03-14T07:30", "03-15T06:30"}},
		{"repeated in Paris", "30 2 * * *", "Europe/Paris", "2027-10-30T00:00Z", []string{"10-30T00:30", "10-31T01:30", "11-01T01:30"}},
		{"repeated in New York", "30 1 * * *", "America/New_York", "2027-11-06T00:00Z", []string{"11-06T05:30", "11-07T05:30", "11-08T06:30"}},
		{"hourly keeps every real hour", "0 * * * *", "Europe/Paris", "2027-10-30T23:30Z", []string{"10-31T00:00", "10-31T01:00", "10-31T02:00"}},
		{"7 is Sunday", "0 0 * * 7", "", "2027-01-01T10:00Z", []string{"01-03T00:00", "01-10T00:00"}},
		{"and may end a range", "0 0 * * 2,6-7", "", "2027-01-01T10:00Z", []string{"01-02T00:00", "01-03T00:00", "01-05T00:00", "01-09T00:00"}},
		{"UTC by default", "@daily", "", "2027-01-01T10:00Z", []string{"01-02T00:00", "01-03T00:00"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			table, err := (&Schedule{Cron: c.cron, TimeZone: c.zone}).Parse()
			if err != nil {
				t.Fatal(err)
			}
			at, err := time.Parse("2006-01-02T15:04Z", c.from)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for range c.want {
				at = table.Next(at)
				got = append(got, at.UTC().Format("01-02T15:04"))
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestScheduleRefuses(t *testing.T) {
	for _, s := range []Schedule{
		{Cron: ""}, {Cron: "* * * *"}, {Cron: "0 0 30 2 *"}, {Cron: "TZ=UTC"},
		{Cron: "@daily", TimeZone: "Mars/Olympus"}, {Cron: "@daily", TimeZone: "Local"},
	} {
		if _, err := s.Parse(); err == nil {
			t.Errorf("%+v was accepted", s)
		}
	}
}
