package placement

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// A node's worth is the GPU that future requests can be expected to use on it. A task goes where
// it lowers that worth the least: what it takes away beyond its own share is stranded.

// costUnits to a device. Costs are rounded, so that equal ones tie.
const costUnits = 100_000

// outlook is a node's free GPU under one forecast.
type outlook struct {
	epoch   uint64
	version uint32
	prospect
	idle  int
	scale float64 // for the price of its models
	free  amounts
	worth float64
}

// level is what would be free of a device's compute or its memory, whichever is less, with so much more taken.
func (g *gpu) level(share, memory int64) int64 {
	level := (g.share - share) * levels / wholeGPU
	if left := g.memory - memory; left < g.totalMemory {
		return min(level, left*levels/g.totalMemory)
	}
	return level
}

func (m *mix) outlook(n *node) *outlook {
	o := &n.outlook
	if o.epoch == m.epoch && o.version == n.version {
		return o
	}
	*o = outlook{epoch: m.epoch, version: n.version, free: n.room.free(&n.all.Usage)}
	for i := range n.gpus {
		free := n.gpus[i].level(0, 0)
		if o.add(&m.prospects[free], 1); free == levels {
			o.idle++
		}
		if len(m.wanted) > 0 && (i == 0 || n.gpus[i].model != n.gpus[i-1].model) {
			o.scale = max(o.scale, m.price(n.gpus[i].model))
		}
	}
	o.scale = (1 + o.scale) * (1 + o.scale) // squared, so that the scarcest model is spared the most
	o.worth = m.worth(&o.prospect, o.idle, o.free[cpu], o.free[memory])
	return o
}

// worth counts GPU as stranded in proportion as the node's CPU or memory would run out first.
func (m *mix) worth(p *prospect, idle int, freeCPU, freeMemory int64) float64 {
	short := max(p.cpu.shortOf(freeCPU), p.memory.shortOf(freeMemory))
	return p.gpu*(1-short) + m.idleWorth[min(idle, widest)]
}

// shortOf is the expected fraction of a need that free does not meet, taking the need to lie
// evenly within a standard deviation of its mean.
func (need moments) shortOf(free int64) float64 {
	if need.mean < 1 {
		return 0
	}
	gap := need.mean - float64(free)
	if gap*gap >= need.variance {
		return min(1, max(0, gap)/need.mean)
	}
	spread := math.Sqrt(need.variance)
	return min(1, (gap+spread)*(gap+spread)/(4*spread*need.mean))
}

// loss is the worth that a task takes from a node if it uses these devices, given by position.
func (m *mix) loss(n *node, o *outlook, r *Request, devices ...int) int64 {
	p, idle := o.prospect, o.idle
	for _, device := range devices {
		before := n.gpus[device].level(0, 0)
		if p.add(&m.prospects[before], -1); before == levels {
			idle--
		}
		p.add(&m.prospects[n.gpus[device].level(r.gpu.share, r.gpu.memory)], 1)
	}
	after := m.worth(&p, idle, o.free[cpu]-r.amounts[cpu], o.free[memory]-r.amounts[memory])
	return int64(min((o.worth-after)*o.scale*costUnits+0.5, math.MaxInt32-1))
}

// unfit is the cost on a node that lacks the GPUs.
const unfit = math.MaxInt32

// cheapest appends the positions of the devices that a task should use, and returns their cost.
// Among equals the fuller device wins, then the lower index.
func (m *mix) cheapest(devices []int, n *node, r *Request) ([]int, int64) {
	o := m.outlook(n)
	if r.gpu.count == 1 {
		best, least := -1, int64(unfit)
		for i := range n.gpus {
			g := &n.gpus[i]
			if i > 0 && g.like(&n.gpus[i-1]) || !g.takes(&r.gpu) {
				continue
			}
			if cost := m.loss(n, o, r, i); cost < least || cost == least && g.share < n.gpus[best].share {
				best, least = i, cost
			}
		}
		return append(devices, best), least
	}
	for i := 0; i < len(n.gpus) && r.gpu.count > 0; i++ {
		if n.gpus[i].takes(&r.gpu) {
			devices = append(devices, i)
		}
	}
	if len(devices) < r.gpu.count {
		return nil, unfit
	}
	if r.gpu.share < wholeGPU {
		slices.SortStableFunc(devices, func(a, b int) int { return cmp.Compare(n.gpus[a].share, n.gpus[b].share) })
	}
	devices = devices[:r.gpu.count]
	return devices, m.loss(n, o, r, devices...)
}

func (g *gpu) like(other *gpu) bool {
	return g.share == other.share && g.memory == other.memory && g.totalMemory == other.totalMemory && g.model == other.model
}

// chooseGPUs takes a node that has room.
func (m *mix) chooseGPUs(n *node, r *Request) (indexes []int32) {
	devices, _ := m.cheapest(make([]int, 0, widest), n, r)
	for _, device := range devices {
		indexes = append(indexes, n.gpus[device].index)
	}
	slices.Sort(indexes)
	return indexes
}

// costs remembers what one shape of request costs on each node, until the node or the forecast changes.
type costs struct {
	epoch uint64
	byRow []knownCost
}

type knownCost struct {
	version uint32 // of the node; never 0
	cost    int32
}

type costShape struct {
	cpu, memory, share, gpuMemory int64
	count                         int
	models                        string
}

func (k *ranker) cost(row int) int64 {
	if k.costs == nil {
		shape := costShape{k.amounts[cpu], k.amounts[memory], k.gpu.share, k.gpu.memory, k.gpu.count, strings.Join(k.gpu.models, modelSeparator)}
		k.costs = remember(&k.index.costs, shape, func() *costs { return &costs{} })
		if k.costs.epoch != k.mix.epoch {
			k.costs.epoch = k.mix.epoch
			clear(k.costs.byRow)
		}
		k.costs.byRow = extend(k.costs.byRow, len(k.index.nodes)-1)
	}
	known := &k.costs.byRow[row]
	if version := k.index.free[row].version; known.version != version {
		_, cost := k.mix.cheapest(make([]int, 0, widest), k.index.nodes[row], k.Request)
		*known = knownCost{version, int32(max(cost, math.MinInt32))}
	}
	return int64(known.cost)
}
