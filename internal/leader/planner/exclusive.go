package planner

import (
	"fmt"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
	"berth.dev/berth/transport"
)

// leases knows when the exclusive tasks that were given up are surely gone.
type leases struct {
	// began is after any grant by an earlier leader.
	began   time.Time
	renewed map[string]time.Time // by node
	lapses  map[uint64]time.Time // by fenced task
}

func newLeases(now time.Time) leases {
	return leases{now, map[string]time.Time{}, map[uint64]time.Time{}}
}

// lapse is fixed when the task is first seen fenced, since no later renewal extends its lease.
func (p *Planner) lapse(t *fsm.Task) time.Time {
	lapse, known := p.leases.lapses[t.ID]
	if !known {
		lastGrant := p.now
		if n := p.view.Node(t.Node); n != nil && n.Liveness == api.Dead {
			if lastGrant = p.leases.renewed[t.Node]; lastGrant.Before(p.leases.began) {
				lastGrant = p.leases.began
			}
		}
		lapse = authority.LeaseLapsed(lastGrant, transport.LeaseDuration)
		p.leases.lapses[t.ID] = lapse
	}
	return lapse
}

// setAsideFenced returns the tasks that are not fenced, and lifts the fence of those whose lease has lapsed.
func (p *Planner) setAsideFenced(d *decision, tasks []*fsm.Task) []*fsm.Task {
	return slices.DeleteFunc(tasks, func(t *fsm.Task) bool {
		if !t.Fenced {
			return false
		}
		d.watching = true
		if lapse := p.lapse(t); p.now.Before(lapse) {
			d.wake = earliest(d.wake, lapse)
			d.wait("Lease", fmt.Sprintf("exclusive task %s may still run on %s, until its lease has lapsed", t.Name(), t.Node))
		} else {
			d.unfence = append(d.unfence, t.ID)
		}
		return true
	})
}

// dropExclusiveSlots keeps back the indexes that an exclusive task may still occupy.
func (p *Planner) dropExclusiveSlots(d *decision) {
	if len(d.slots) == 0 {
		return
	}
	taken := p.view.ExclusiveIndexes(d.workload)
	if len(taken) > 0 && d.workload.Spec().Placement.Gang {
		d.slots = nil
	}
	d.slots = slices.DeleteFunc(d.slots, func(s placement.Slot) bool { return taken[s.Index] })
}
