package planner

import (
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// unsettled has, for each node that has told its free memory, the live tasks that the figure may not reflect yet.
type unsettled map[string]map[uint64]*fsm.Task

func (u unsettled) observe(change fsm.Change, t *fsm.Task) {
	if tasks := u[t.Node]; tasks != nil && change.New != nil && t.Live() {
		tasks[t.ID] = t
	} else {
		delete(tasks, t.ID)
	}
}

// memory sums what the node's tasks claim, but for those that had begun before the given time.
func (u unsettled) memory(view *fsm.View, node string, at time.Time) (pending int64) {
	settled := func(t *fsm.Task) bool { return t.State.Attempt > 0 && t.Changed <= at.UnixNano() }
	tasks := u[node]
	if tasks == nil {
		tasks = map[uint64]*fsm.Task{}
		u[node] = tasks
		for t := range view.TasksOn(node) {
			if t.Live() && !settled(t) {
				tasks[t.ID] = t
			}
		}
	}
	for id, t := range tasks {
		if settled(t) {
			delete(tasks, id)
		} else {
			pending += t.Template.Memory
		}
	}
	return pending
}

// SetVitals takes in a node's latest renewal, which came at the given time.
// After each Observe, and before Plan, it must hear of every renewal that was counted before that view.
func (p *Planner) SetVitals(node string, vitals placement.Vitals, at time.Time) {
	if p.view.Node(node) == nil {
		return
	}
	if vitals.FreeMemory != nil {
		vitals.PendingMemory += p.unsettled.memory(p.view, node, at)
	}
	p.vitals[node], p.leases.renewed[node] = vitals, at
	p.engine.SetVitals(node, vitals)
}
