package planner

import (
	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// seatsByNode gives a PerNode workload a seat on each node that suits it, and that either has its task or takes new work.
func (p *Planner) seatsByNode(d *decision, tasks []*fsm.Task) (seats []seat) {
	// An index belongs to the node of its newest task. Two nodes can have one after a change of mode.
	byNode, taken := map[string][]*fsm.Task{}, map[int32]string{}
	for _, t := range tasks {
		byNode[t.Node], taken[t.Index] = append(byNode[t.Node], t), t.Node
	}
	var free int32
	for n := range fsm.All[*fsm.Node](p.view, "") {
		own := byNode[n.Key()]
		if !p.engine.Suits(d.workload.Template.Request, n.Key()) {
			continue
		}
		delete(byNode, n.Key())
		s := seat{node: n.Key()}
		for _, t := range own {
			s.index = t.Index
			p.seat(d, &s, t)
		}
		if !p.keepsSeat(d, &s, n) {
			continue
		}
		if taken[s.index] != s.node {
			for taken[free] != "" {
				free++
			}
			s.index, taken[free] = free, s.node
		}
		seats = append(seats, s)
	}
	for _, t := range tasks {
		if byNode[t.Node] != nil {
			reason := api.StopMisplaced
			if t.Live() {
				if fate, now := p.fate(d, t); now {
					reason = fate
				}
			}
			p.dismiss(d, t, reason)
		}
	}
	d.verdict.Nodes = int32(len(seats))
	return seats
}

// keepsSeat reports whether a node counts among those that the workload should run on.
// A task that a rollout cannot reach is left as it is, and excused.
func (p *Planner) keepsSeat(d *decision, s *seat, n *fsm.Node) bool {
	if n.Liveness == api.Alive && !n.Spec.Unschedulable && s.reason != api.StopMisplaced {
		return true
	}
	if s.keeper != nil && n.Liveness != api.Dead {
		return true
	}
	if s.leaving != nil && (s.reason == api.StopMisplaced || p.drains[s.node] != nil && p.onlyPerNodeLeft(s.node)) {
		d.stop(s.leaving, s.reason)
		s.leaving = nil
	}
	if s.settled != nil {
		d.forget = append(d.forget, s.settled.ID)
	}
	for _, t := range []*fsm.Task{s.keeper, s.leaving} {
		if t != nil {
			d.watching = true
			if !t.Available() || !d.workload.Current(t) {
				d.verdict.Excused++
			}
		}
	}
	return false
}

// onlyPerNodeLeft reports whether a draining node's other work has gone, which its PerNode tasks may be serving.
func (p *Planner) onlyPerNodeLeft(node string) bool {
	for t := range p.view.TasksOn(node) {
		if t.Live() && t.Template.Spec.Mode != api.ModePerNode {
			return false
		}
	}
	return true
}
