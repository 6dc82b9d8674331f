package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// quiescePatience is how long a task may take to quiesce before its workload says that it waits.
const quiescePatience = 5 * time.Second

// stopOnceQuiet stops a task that has no state to pass on, or has put its last checkpoint. Any other it asks to quiesce.
func (p *Planner) stopOnceQuiet(d *decision, t *fsm.Task, reason api.StopReason) (stops bool) {
	if !d.workload.Spec().Stateful() || !p.view.OwesCheckpoint(t) {
		d.stop(t, reason)
		return true
	}
	d.quiescing = true
	delete(d.unclaimed, t.ID)
	switch late := time.Unix(0, t.Changed).Add(quiescePatience); {
	case t.Intake == api.IntakeOpen:
		d.quiesce = append(d.quiesce, t.ID)
	case p.now.Before(late):
		d.wake = earliest(d.wake, late)
	default:
		d.wait("Quiescing", fmt.Sprintf("task %s has not answered quiesce on its job socket; delete it to go on from the last checkpoint", t.Name()))
	}
	return false
}

// releaseHeld opens a held task that waits neither for another task's state nor for a Commit's Release.
func (p *Planner) releaseHeld(d *decision, s *seat) {
	t := cmp.Or(s.keeper, s.leaving)
	handsOver := t != s.leaving && s.leaving != nil && p.view.PassesState(s.leaving)
	if t != nil && t.Intake == api.IntakeHeld && !s.stateHeld && !handsOver && d.workload.Cut == nil {
		d.open = append(d.open, t.ID)
	}
}

// resumeUnclaimed resumes the tasks whose handover has been called off.
func (p *Planner) resumeUnclaimed(d *decision) {
	if len(d.unclaimed) > 0 && !p.view.CommitQuiesces(d.workload) {
		d.open = append(d.open, slices.Sorted(maps.Keys(d.unclaimed))...)
	}
	d.unclaimed = nil
}
