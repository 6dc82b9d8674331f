package planner

import (
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// recheckEvery bounds a wait for the timetable, which follows the wall clock while timers do not.
const recheckEvery = time.Minute

// nextRun returns a scheduled workload's new Run, or nil and when to look again.
// However many times were missed, they count as one.
func nextRun(w *fsm.Workload, now time.Time) (_ *fsm.Run, wake time.Time) {
	schedule, run, counts := w.Spec().Schedule, w.Run, w.Counts
	timetable, err := schedule.Parse()
	if err != nil || schedule.Suspend {
		return nil, time.Time{}
	}
	over := counts.Succeeded+counts.Failed >= run.Replicas || counts.Failed > 0 && w.Spec().Placement.Gang
	busy := counts.Live > 0 || !over

	due := timetable.Next(time.Unix(0, run.Checked))
	if !due.IsZero() && !now.Before(due) {
		run.Checked = now.UnixNano()
		if !busy || schedule.Overlap == api.OverlapQueue || schedule.Overlap == api.OverlapReplace {
			run.Queued = due.UnixNano()
		}
	}
	if run.Queued != 0 && (!busy || schedule.Overlap == api.OverlapReplace) {
		run.Due, run.Queued, run.Replicas = run.Queued, 0, w.Spec().ReplicaCount()
	}
	if run != w.Run {
		return &run, time.Time{}
	}
	if due.IsZero() {
		return nil, time.Time{}
	}
	return nil, now.Add(min(due.Sub(now), recheckEvery))
}
