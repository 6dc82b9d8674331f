package planner

import (
	"fmt"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// swap is an old task that may have to stop before the task in its slot can start.
type swap struct {
	old    *fsm.Task
	reason api.StopReason
	slot   placement.Slot
	// first is set when the two must never run together, whatever room there is.
	first bool
}

// roll fills a workload's seats, and replaces the tasks that must leave. Updates, drains and lost nodes all come here.
func (p *Planner) roll(d *decision, seats []seat) {
	spec, desired := d.workload.Spec(), int32(len(seats))
	var available, ahead int32
	for i := range seats {
		s := &seats[i]
		if s.keeper != nil && s.keeper.Available() || s.leaving != nil && s.leaving.Available() {
			available++
		}
		if (s.keeper != nil || s.settled != nil) && (s.leaving != nil || s.stopping != nil) {
			ahead++
			d.surging = d.surging || s.keeper != nil
		}
	}
	d.budget = available - spec.MinAvailable(desired)
	surge := spec.MaxSurge(desired) - ahead
	// One data directory, and one run of a job, must not have two tasks.
	neverBoth := spec.Update.Strategy == api.Recreate || spec.Placement.Sticky || spec.Mode == api.ModeBatch

	for i := range seats {
		s := &seats[i]
		d.watching = d.watching || s.leaving != nil || s.stopping != nil
		update := s.reason == api.StopUpdated || s.reason == api.StopMisplaced
		switch {
		case s.settled != nil:
			p.settle(d, s)
		case s.keeper != nil:
			d.retire(s)
		case s.leaving == nil:
			d.fill(s, neverBoth, available)
		case !d.mayStart(s.reason):
			p.stopIfForced(d, s.leaving)
		case s.reason == api.StopNodeLost && s.node != "":
			d.wait("NodeLost", fmt.Sprintf("index %d is bound to node %s, which is dead; it waits for that node, or for `berth release`", s.index, s.node))
			p.stopIfForced(d, s.leaving)
		case s.reason == api.StopNodeLost:
			d.slots = append(d.slots, s.slot())
			d.swaps = append(d.swaps, swap{s.leaving, s.reason, s.slot(), false})
		case s.reason == api.StopDrained && spec.Mode == api.ModeBatch:
			// It may finish until the deadline.
		case neverBoth || update && spec.MaxSurge(desired) == 0:
			d.swaps = append(d.swaps, swap{s.leaving, s.reason, s.slot(), true})
		case update && s.leaving.Serving() && surge <= 0:
			// Its turn comes when an earlier pair is done.
		default:
			if update {
				surge--
			}
			d.slots = append(d.slots, s.slot())
			d.swaps = append(d.swaps, swap{s.leaving, s.reason, s.slot(), false})
		}
	}
}

// retire stops a seat's old task once its new one counts as ready, or at once if the old one serves nobody.
func (d *decision) retire(s *seat) {
	switch old, state := s.leaving, &s.keeper.State; {
	case old == nil:
	case s.keeper.Available() || !old.Serving():
		d.stop(old, s.reason)
	case state.Attempt > 1 || state.Outcome != nil:
		d.wait("NotReady", fmt.Sprintf("its new task %s keeps failing, so the old one stays; see `berth logs %[1]s`", s.keeper.Name()))
	}
}

// fill asks for a task in a seat that has none to keep or replace.
func (d *decision) fill(s *seat, neverBoth bool, available int32) {
	var reason api.StopReason
	if s.stopping != nil {
		reason = s.stopping.Stop
		d.promised = append(d.promised, swap{old: s.stopping, slot: s.slot()})
		if reason == api.StopUpdated && available == 0 && d.workload.Spec().Mode != api.ModeBatch {
			d.wait("StoppingFirst", gapMessage)
		}
		if neverBoth || reason == api.StopUpdated && d.workload.Spec().MaxSurge(1) == 0 {
			return
		}
	}
	if d.mayStart(reason) {
		d.slots = append(d.slots, s.slot())
	}
}

const gapMessage = "the old task has to stop before the new one can start, so there will be a gap in service"

// settle handles a seat whose task has ended for good. A release that failed leaves the old task serving.
func (p *Planner) settle(d *decision, s *seat) {
	succeeded := s.settled.State.Phase == api.PhaseSucceeded
	switch {
	case s.keeper != nil && succeeded && d.workload.Spec().Mode == api.ModeBatch:
		d.stop(s.keeper, api.StopScaledDown)
	case s.keeper != nil:
		d.forget = append(d.forget, s.settled.ID) // it was to replace the keeper, which no longer has to move
		return
	case !succeeded && d.verdict.Failure == "":
		d.verdict.Failure = failure(s.settled)
	}
	switch {
	case s.leaving == nil:
	case succeeded || s.reason == api.StopNodeLost:
		d.stop(s.leaving, s.reason)
	default:
		p.stopIfForced(d, s.leaving)
	}
}

// stopIfForced stops a task that has nowhere to go, if its node's drain allows that.
func (p *Planner) stopIfForced(d *decision, t *fsm.Task) {
	if drain := p.drains[t.Node]; drain != nil && drain.force {
		d.stop(t, api.StopDrained)
	}
}

func failure(t *fsm.Task) string {
	text := fmt.Sprintf("task %s on %s ended as %s", t.Name(), t.Node, t.State.Phase)
	if o := t.State.Outcome; o != nil && o.Error != "" {
		text += ": " + o.Error
	}
	return text
}
