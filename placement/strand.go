package placement

import (
	"cmp"
	"slices"
)

// mix is what the GPU policy knows of the cluster's GPUs and of the requests so far.
type mix struct{}

func (m *mix) supply(*Room, int64)   {}
func (m *mix) observe(*Request, int) {}

// cost is the share that a task would leave on the devices that it takes.
func (m *mix) cost(n *node, r *Request) (left int64) {
	for _, index := range m.chooseGPUs(n, r) {
		left += n.room.gpu(index).less(&n.all.Usage).share - r.gpu.share
	}
	return left
}

// chooseGPUs takes the fullest devices that have room.
func (m *mix) chooseGPUs(n *node, r *Request) (chosen []int32) {
	gpus := slices.DeleteFunc(slices.Clone(n.gpus), func(g gpu) bool { return !g.takes(&r.gpu) })
	slices.SortStableFunc(gpus, func(a, b gpu) int { return cmp.Compare(a.share, b.share) })
	for _, g := range gpus[:min(len(gpus), r.gpu.count)] {
		chosen = append(chosen, g.index)
	}
	slices.Sort(chosen)
	return chosen
}
