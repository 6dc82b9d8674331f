package planner

import (
	"fmt"
	"slices"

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
		if counts(s.keeper) || counts(s.leaving) {
			available++
		}
		if (s.keeper != nil || s.settled != nil) && (s.leaving != nil || s.stopping != nil) {
			ahead++
			d.surging = d.surging || s.keeper != nil
		}
	}
	if d.budget = available - spec.MinAvailable(desired); d.budget == available {
		d.budget = desired // with none to keep, a task that serves but does not count yet may stop too
	}
	surge := spec.MaxSurge(desired) - ahead
	d.slots = slices.Grow(d.slots, int(max(0, desired-d.workload.Counts.Live-d.workload.Counts.Succeeded)))

	for i := range seats {
		s := &seats[i]
		d.watching = d.watching || s.leaving != nil || s.stopping != nil
		update := s.reason == api.StopUpdated || s.reason == api.StopMisplaced
		p.releaseHeld(d, s)
		switch {
		case s.settled != nil:
			p.settle(d, s)
		case s.keeper != nil:
			p.retire(d, s)
		case s.leaving == nil:
			d.fill(s, available)
		case !d.mayStart(s.reason):
			p.stopIfForced(d, s.leaving)
		case s.reason == api.StopNodeLost && s.node != "":
			d.wait("NodeLost", fmt.Sprintf("index %d is bound to node %s, which is dead; it waits for that node, or for `berth release`", s.index, s.node))
			p.stopIfForced(d, s.leaving)
		case s.reason == api.StopNodeLost && s.exclusive(spec):
			d.stop(s.leaving, s.reason) // which fences it
		case s.reason == api.StopNodeLost:
			d.slots = append(d.slots, s.slot())
			d.swaps = append(d.swaps, swap{s.leaving, s.reason, s.slot(), false})
		case s.reason == api.StopDrained && spec.Mode == api.ModeBatch:
			// It may finish until the deadline.
		case s.neverBoth(spec) || update && spec.MaxSurge(desired) == 0:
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

// counts reports whether there is a task that counts towards minAvailable.
func counts(t *fsm.Task) bool { return t != nil && t.Available() && t.Serving() }

func failing(t *fsm.Task) bool { return t.State.Attempt > 1 || t.State.Outcome != nil }

// retire stops a seat's old task once its new one counts as ready, or at once if the old one serves nobody and has no state to pass on.
func (p *Planner) retire(d *decision, s *seat) {
	old := s.leaving
	if old == nil {
		return
	}
	switch handsOver := s.keeper.Intake == api.IntakeHeld && p.view.PassesState(old); {
	case handsOver && s.keeper.Available():
		if p.stopOnceQuiet(d, old, s.reason) && !s.stateHeld {
			d.open = append(d.open, s.keeper.ID)
		}
	case !handsOver && s.keeperSuffices():
		d.stop(old, s.reason)
	case failing(s.keeper):
		d.wait("NotReady", keepsFailing(s.keeper))
	}
}

func keepsFailing(t *fsm.Task) string {
	return fmt.Sprintf("its new task %s keeps failing, so the old one stays; see `berth logs %[1]s`", t.Name())
}

// fill asks for a task in a seat that has none to keep or replace.
func (d *decision) fill(s *seat, available int32) {
	var reason api.StopReason
	spec := d.workload.Spec()
	if s.stopping != nil {
		reason = s.stopping.Stop
		d.promised = append(d.promised, swap{old: s.stopping, slot: s.slot()})
		if reason == api.StopUpdated && available == 0 && spec.Mode != api.ModeBatch && !spec.Stateful() {
			d.wait(stoppingFirst, gapMessage)
		}
		if s.neverBoth(spec) || reason == api.StopUpdated && spec.MaxSurge(1) == 0 {
			return
		}
	}
	if d.mayStart(reason) {
		d.slots = append(d.slots, s.slot())
	}
}

// A workload that gives this reason warns of a gap, and is not held up.
const (
	stoppingFirst = "StoppingFirst"
	gapMessage    = "the old task has to stop before the new one can start, so there will be a gap in service"
)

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
	if drain := p.drains[t.Node]; drain != nil && drain.force && d.gate.on.kind != api.KindCommit {
		p.stopOnceQuiet(d, t, api.StopDrained)
	}
}

func failure(t *fsm.Task) string {
	text := fmt.Sprintf("task %s on %s ended as %s", t.Name(), t.Node, t.State.Phase)
	if o := t.State.Outcome; o != nil && o.Error != "" {
		text += ": " + o.Error
	}
	return text
}
