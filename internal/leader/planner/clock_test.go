package planner

import (
	"testing"
	"time"

	"berth.dev/berth/api"
)

func TestAClockThatJumpsBackRepeatsNoScheduledRun(t *testing.T) {
	w := newWorld(t, 4)
	hourly := batch(1)
	hourly.Schedule = &api.Schedule{Cron: "0 * * * *"}
	w.apply("job", hourly)
	runs := 0
	for _, jump := range []time.Duration{5, -4, 1, 1, 1, 1, 1} {
		w.now = w.now.Add(jump * time.Hour)
		w.elect()
		w.plan()
		runs += len(w.live("job"))
		w.report(succeeded, w.live("job")...)
	}
	if runs != 2 {
		t.Errorf("it ran %d times, want once to catch up and once for the new hour", runs)
	}
}
