package api

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a server may have no zone files

	"github.com/robfig/cron/v3"
)

// Timetable is a parsed Schedule.
type Timetable struct {
	cron cron.Schedule
	zone *time.Location
}

// ErrTimeZone is wrapped by Parse's error when the fault is in timeZone rather than in cron.
var ErrTimeZone = errors.New("must be an IANA time zone, such as Europe/Paris")

// Parse checks the expression and the time zone.
func (s *Schedule) Parse() (*Timetable, error) {
	zone, err := time.LoadLocation(s.TimeZone)
	if err != nil || zone == time.Local {
		return nil, ErrTimeZone
	}
	if strings.Contains(s.Cron, "TZ=") {
		return nil, errors.New("give the time zone in timeZone")
	}
	parsed, err := cron.ParseStandard(withSundayAsZero(s.Cron))
	if err != nil {
		return nil, fmt.Errorf("must be five fields, such as \"30 2 * * *\": %w", err)
	}
	if parsed.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("names a date that never comes")
	}
	return &Timetable{parsed, zone}, nil
}

// withSundayAsZero respells the day 7, which crontab takes for Sunday and the parser refuses.
func withSundayAsZero(expression string) string {
	fields := strings.Fields(expression)
	if len(fields) == 5 {
		days := strings.Split(fields[4], ",")
		for i, day := range days {
			if day == "7" {
				days[i] = "0"
			} else if first, ok := strings.CutSuffix(day, "-7"); ok {
				days[i] = first + "-6,0"
			}
		}
		fields[4] = strings.Join(days, ",")
	}
	return strings.Join(fields, " ")
}

// Next is the first time after the given one. A time of day that daylight saving skips
// or repeats comes once that day; a schedule for every hour follows the real hours.
func (t *Timetable) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	spec, ok := t.cron.(*cron.SpecSchedule)
	if !ok || spec.Hour&everyHour == everyHour {
		return t.cron.Next(after.In(t.zone))
	}
	for wall := wallClock(after.In(t.zone)); ; {
		if wall = spec.Next(wall); wall.IsZero() {
			return wall
		}
		next := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, t.zone)
		// Date may resolve a skipped time to either side of the gap. Take the later.
		next = next.Add(max(0, wall.Sub(wallClock(next))))
		if next.After(after) {
			return next
		}
	}
}

// wallClock is what t's clock face shows, as a time in UTC.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}
