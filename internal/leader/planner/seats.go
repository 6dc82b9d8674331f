package planner

import (
	"cmp"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// seat is one place that a workload wants filled, an index or a node, and the tasks that it has.
type seat struct {
	index int32
	node  string // set if no other will do
	// keeper may stay. leaving must be replaced, for this reason. stopping has been told to go.
	keeper, leaving, stopping *fsm.Task
	reason                    api.StopReason
	// settled ended the seat's work for good. ended is the latest finished task, kept for its logs.
	settled, ended *fsm.Task
	// stateHeld is set while one of its tasks may still put a checkpoint.
	stateHeld bool
}

// seat puts a task in its seat. Tasks arrive oldest first. Those that the seat has no use for are stopped or forgotten.
func (p *Planner) seat(d *decision, s *seat, t *fsm.Task) {
	if !t.Live() {
		d.keepRecord(s, t)
		return
	}
	if t.Intake == api.IntakeQuiesce && t.Stop == "" {
		if d.unclaimed == nil {
			d.unclaimed = map[uint64]bool{}
		}
		d.unclaimed[t.ID] = true
	}
	s.stateHeld = s.stateHeld || p.view.OwesCheckpoint(t)
	reason, now := p.fate(d, t)
	switch {
	case now:
		d.stop(t, reason)
		s.stopping = t
	case t.Stop != "":
		s.stopping = t
	case reason == "":
		if spare := keepBetter(&s.keeper, t); spare != nil {
			d.stop(spare, api.StopScaledDown)
		}
	default:
		spare := keepBetter(&s.leaving, t)
		if spare != t {
			reason, s.reason = s.reason, reason
		}
		if spare != nil {
			d.stop(spare, reason)
		}
	}
}

// keepBetter leaves in place the task that is further along, or the older, and returns the other.
func keepBetter(place **fsm.Task, t *fsm.Task) (spare *fsm.Task) {
	if *place != nil && progress(*place) >= progress(t) {
		return t
	}
	spare, *place = *place, t
	return spare
}

func progress(t *fsm.Task) int {
	switch {
	case t.Intake == api.IntakeHeld:
		return 0
	case t.Available():
		return 3
	case t.Serving():
		return 2
	}
	return 1
}

func (d *decision) keepRecord(s *seat, t *fsm.Task) {
	place := &s.ended
	if d.workload.SettledBy(t) {
		place = &s.settled
	}
	if *place != nil {
		d.forget = append(d.forget, (*place).ID)
	}
	*place = t
}

// dismiss ends a task that has no seat.
func (p *Planner) dismiss(d *decision, t *fsm.Task, reason api.StopReason) {
	if !t.Live() {
		d.forget = append(d.forget, t.ID)
	} else if t.Stop == "" || p.losses.dead[t.Node] != nil {
		d.stop(t, reason)
	}
}

func (p *Planner) seats(d *decision, tasks []*fsm.Task) []seat {
	if d.workload.Spec().Mode == api.ModePerNode {
		return p.seatsByNode(d, tasks)
	}
	return p.seatsByIndex(d, tasks)
}

func (p *Planner) seatsByIndex(d *decision, tasks []*fsm.Task) []seat {
	w := d.workload
	seats := make([]seat, w.Desired())
	for i := range seats {
		seats[i].index, seats[i].node = int32(i), w.Sticky[int32(i)]
	}
	for _, t := range tasks {
		if int(t.Index) < len(seats) {
			p.seat(d, &seats[t.Index], t)
		} else {
			p.dismiss(d, t, api.StopScaledDown)
		}
	}
	return seats
}

// old is the task that a new one would replace, or nil.
func (s *seat) old() *fsm.Task { return cmp.Or(s.leaving, s.stopping) }

// keeperSuffices reports whether a seat that has both would serve as well without the task that is leaving.
func (s *seat) keeperSuffices() bool { return s.keeper.Available() || !s.leaving.Serving() }

// neverBoth reports whether the old task must be gone before a new one starts, whatever room there is.
// One data directory, and one run of a job, must not have two tasks.
func (s *seat) neverBoth(spec *api.WorkloadSpec) bool {
	return spec.Update.Strategy == api.Recreate || spec.Placement.Sticky || spec.Mode == api.ModeBatch || s.exclusive(spec)
}

func (s *seat) exclusive(spec *api.WorkloadSpec) bool {
	return spec.Exclusive || s.old() != nil && s.old().Template.Spec.Exclusive
}

// slot asks for a task in this seat, beside the one that it replaces.
func (s *seat) slot() placement.Slot {
	slot := placement.Slot{Index: s.index, Node: s.node}
	for _, t := range []*fsm.Task{s.ended, s.stopping, s.leaving} {
		if t == nil || t.State.Refused() {
			continue
		}
		if slot.Prefer = t.Node; t.Live() {
			slot.Replaces = new(t.Claim())
		}
	}
	return slot
}
