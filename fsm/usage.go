package fsm

import "berth.dev/berth/api"

// Usage says how full each node is, in order of name. It looks at no task.
func (v *View) Usage() []api.NodeUsage {
	nodes := make([]api.NodeUsage, 0, v.NodeCount())
	for n := range All[*Node](v, "") {
		usage := api.NodeUsage{Name: n.Key(), Liveness: n.Liveness, Trust: n.Spec.Trust, Unschedulable: n.Spec.Unschedulable}
		if n.Drain != nil {
			usage.Drain = n.Drain.Phase
		}
		n.room.Report(v.tasks.usage(n.Key()), &usage)
		nodes = append(nodes, usage)
	}
	return nodes
}
