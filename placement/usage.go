package placement

import (
	"cmp"
	"maps"
	"slices"

	"berth.dev/berth/api"
)

// Usage is the sum of the claims on one node. The zero value is empty.
type Usage struct {
	sums    [dimensions]sum
	tasks   int64
	gpus    []gpuUse // sorted by index; only devices with a claim
	ports   map[port]int64
	devices map[string]int64 // by deviceKey
}

type gpuUse struct {
	index  int32
	share  int64
	memory sum
}

// Clone returns a copy that shares nothing with u. A nil Usage counts as empty.
func (u *Usage) Clone() *Usage {
	if u == nil {
		return &Usage{}
	}
	return &Usage{u.sums, u.tasks, slices.Clone(u.gpus), maps.Clone(u.ports), maps.Clone(u.devices)}
}

// Add records a claim, whether or not it fits.
func (u *Usage) Add(r *Request, b *api.Binding) { u.change(r, b, 1) }

// Remove undoes Add.
func (u *Usage) Remove(r *Request, b *api.Binding) { u.change(r, b, -1) }

func (u *Usage) change(r *Request, b *api.Binding, sign int64) {
	u.tasks += sign
	for d, need := range r.amounts {
		u.sums[d].add(sign * need)
	}
	for _, p := range r.ports {
		if bound := p.boundIn(b); bound.number != 0 {
			tally(&u.ports, bound, sign)
		}
	}
	if b == nil {
		return
	}
	for _, index := range b.GPUs {
		i, found := u.findGPU(index)
		if !found {
			u.gpus = slices.Insert(u.gpus, i, gpuUse{index: index})
		}
		u.gpus[i].memory.add(sign * r.gpu.memory)
		// A task may hold a GPU that its request does not describe. It is then taken to use all of it.
		if u.gpus[i].share += sign * cmp.Or(r.gpu.share, wholeGPU); u.gpus[i].share <= 0 {
			u.gpus = slices.Delete(u.gpus, i, i+1)
		}
	}
	for _, d := range b.Devices {
		tally(&u.devices, deviceKey(d.Name, d.Attributes), sign*int64(d.Count))
	}
}

func (u *Usage) findGPU(index int32) (int, bool) {
	return slices.BinarySearchFunc(u.gpus, index, func(g gpuUse, index int32) int { return cmp.Compare(g.index, index) })
}

// boundIn is the port that the binding gave to p. Its number is 0 if it has none.
func (p portRequest) boundIn(b *api.Binding) port {
	if b != nil {
		p.number = cmp.Or(b.Ports[p.name], p.number)
	}
	return p.port
}
