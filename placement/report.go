package placement

import "berth.dev/berth/api"

// Report fills in the tasks and resources of a node's usage. A nil Usage counts as empty.
func (r *Room) Report(u *Usage, into *api.NodeUsage) {
	if u == nil {
		u = new(Usage)
	}
	claims := func(d int) api.Claims {
		return api.Claims{Claimed: r.total[d] - r.offered[d] + u.sums[d].value(), Total: r.total[d]}
	}
	into.Tasks, into.MilliCPU, into.Memory = u.tasks, claims(cpu), claims(memory)
	for _, g := range r.gpus {
		share := wholeGPU - g.share
		if i, found := u.findGPU(g.index); found {
			share += u.gpus[i].share
		}
		into.GPUs = append(into.GPUs, api.GPUUsage{Index: g.index, Model: g.model, Memory: g.totalMemory, Claimed: float64(share) / wholeGPU})
	}
}
