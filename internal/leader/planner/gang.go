package planner

import (
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// decideGang starts, stops and moves all of a gang's indexes together. Two gangs of one workload never overlap.
func (p *Planner) decideGang(d *decision, tasks []*fsm.Task) {
	w := d.workload
	seats := p.seatsByIndex(d, tasks)
	g := surveyGang(w, tasks)
	d.watching = len(g.live) > 0 && (!g.whole || len(d.stops) > 0)
	if g.failed != nil {
		d.verdict.Failure = failure(g.failed)
	}
	switch {
	case d.watching:
		p.stopGang(d, seats, api.StopGang)
	case len(g.live) > 0:
		p.considerGangMove(d, seats)
	case g.failed == nil && (!g.whole || g.size == 0):
		p.startGang(d, seats, g.attempts)
	}
}

// gang is the latest group of tasks that were started together.
type gang struct {
	live []*fsm.Task // of any group
	size int32
	// whole is set while every member runs, or has succeeded.
	whole    bool
	failed   *fsm.Task
	attempts uint32 // those that count against the retries
}

func surveyGang(w *fsm.Workload, tasks []*fsm.Task) gang {
	g := gang{whole: true}
	for _, t := range tasks {
		if t.Live() {
			g.live = append(g.live, t)
		}
		if t.Gang != tasks[len(tasks)-1].Gang || !t.Live() && t.ID <= w.Since {
			continue
		}
		g.size++
		succeeded := w.SettledBy(t) && t.State.Phase == api.PhaseSucceeded
		if w.SettledBy(t) && !succeeded && g.failed == nil {
			g.failed = t
		}
		g.whole = g.whole && (succeeded || t.Live() && t.Stop == "")
		if g.attempts = max(g.attempts, t.PriorAttempts); t.State.Outcome != nil && t.State.Outcome.Retry {
			g.attempts = max(g.attempts, t.State.Attempt)
		}
	}
	// A member that was deleted leaves no record. A gang of an older spec has its own size.
	if len(g.live) > 0 && !w.Current(g.live[0]) {
		g.whole = g.whole && g.size == g.live[0].Template.Spec.ReplicaCount()
	} else {
		g.whole = g.whole && g.size == w.Desired()
	}
	return g
}

func (p *Planner) stopGang(d *decision, seats []seat, reason api.StopReason) {
	for _, s := range seats {
		if s.keeper != nil {
			d.stop(s.keeper, api.StopGang)
		}
		if s.leaving != nil {
			d.stop(s.leaving, reason)
		}
	}
}

// considerGangMove offers the whole gang to makeRoom if any member must leave.
func (p *Planner) considerGangMove(d *decision, seats []seat) {
	moves := slices.IndexFunc(seats, func(s seat) bool {
		return s.leaving != nil && (s.reason != api.StopDrained || d.workload.Spec().Mode != api.ModeBatch)
	})
	if moves < 0 {
		return
	}
	if d.watching = true; !d.mayStart(seats[moves].reason) {
		p.stopIfForced(d, seats[moves].leaving)
		return
	}
	for _, s := range seats {
		old, reason := s.keeper, api.StopGang
		if s.leaving != nil {
			old, reason = s.leaving, s.reason
		}
		d.swaps = append(d.swaps, swap{old, reason, s.slot(), true})
	}
}

// moveGang stops a gang that must move, if it then fits or a drain leaves no choice.
func (p *Planner) moveGang(d *decision) {
	goes := slices.ContainsFunc(d.swaps, func(s swap) bool {
		if s.old == nil {
			return false
		}
		drain := p.drains[s.old.Node]
		return drain != nil && (drain.force || d.workload.Spec().Placement.Sticky)
	})
	p.engine.Trial(func() { goes = goes || p.trySwaps(d, d.swaps...) })
	var slots []placement.Slot
	for _, s := range d.swaps {
		if slots = append(slots, s.slot); goes && s.old != nil {
			d.stop(s.old, s.reason)
		}
	}
	if !goes {
		p.cramped[d.key] = struct{}{}
		p.explain(d, slots)
	}
}

func (p *Planner) startGang(d *decision, seats []seat, attempts uint32) {
	if r := p.refusals[d.key]; r != nil && p.now.Before(r.gangRetryAt) {
		d.wake = earliest(d.wake, r.gangRetryAt)
		d.wait("Backoff", "a member of the gang failed, and all start again after a pause")
		return
	}
	if len(seats) == 0 || !d.mayStart("") {
		return
	}
	d.priorAttempts = attempts
	for _, s := range seats {
		if s.settled != nil {
			d.forget = append(d.forget, s.settled.ID) // its success went with the rest of its gang
		}
		d.slots = append(d.slots, s.slot())
	}
}
