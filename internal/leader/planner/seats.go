package planner

import (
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
}

// seat puts a task in its seat. Tasks arrive oldest first. Those that the seat has no use for are stopped or forgotten.
func (p *Planner) seat(d *decision, s *seat, t *fsm.Task) {
	if !t.Live() {
		d.keepRecord(s, t)
		return
	}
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
	if held := *place; held != nil && (held.Available() || !t.Available() && (held.Serving() || !t.Serving())) {
		return t
	}
	spare, *place = *place, t
	return spare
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
