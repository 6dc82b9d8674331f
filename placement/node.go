package placement

import (
	"time"

	"berth.dev/berth/api"
)

// node starts with the fields that every search reads, so that they share a cache line.
type node struct {
	row int // its place in the index
	// version changes with the node's room and claims.
	version                              uint32
	known, alive, revoked, unschedulable bool
	trustRank                            int
	factsExpireAt                        time.Time
	name                                 string
	gpus                                 []gpu // what all claims leave
	outlook                              outlook

	room     *Room
	host     *host // nil until the node is known
	liveness api.Liveness
	trust    api.Trust
	labels   map[string]string

	load          float64
	reportsMemory bool
	reports       uint32
	// reportedMemory was free at the last report. It reflects neither pendingMemory,
	// which was claimed, nor releasedMemory, which Batch tasks gave back.
	reportedMemory, releasedMemory int64
	pendingMemory                  sum

	all     occupancy
	lasting occupancy // without Batch tasks
	slack   slack     // meaningful while the node is held
}

// occupancy is the claims on a node, and what they say of their neighbours.
type occupancy struct {
	Usage
	labels, excludes map[string]int64
}

func (o *occupancy) change(r *Request, b *api.Binding, sign int64) {
	o.Usage.change(r, b, sign)
	for _, label := range r.rules.Labels {
		tally(&o.labels, label, sign)
	}
	for _, label := range r.rules.Excludes {
		tally(&o.excludes, label, sign)
	}
}

// horizon is the moment at which a node is judged.
type horizon bool

const (
	current  horizon = false
	eventual horizon = true // once its Batch tasks have finished
)

func (n *node) occupancy(at horizon) *occupancy {
	if at == eventual {
		return &n.lasting
	}
	return &n.all
}

func (n *node) setVitals(v Vitals) {
	n.load = 1
	if v.Load != nil && *v.Load < 1 {
		n.load = max(0, *v.Load)
	}
	if n.reportsMemory = v.FreeMemory != nil; n.reportsMemory {
		n.reportedMemory = min(max(0, *v.FreeMemory), maxAmount)
	}
	n.factsExpireAt = v.FactsExpireAt
}

func (n *node) expired(now time.Time) bool {
	return !n.factsExpireAt.IsZero() && !now.Before(n.factsExpireAt)
}

// closed has the reasons for which the node takes no new work at all, whatever the time.
func (n *node) closed() failures {
	return failNodeRevoked.when(n.revoked) | failLiveness.when(!n.known || !n.alive) |
		failUnschedulable.when(n.unschedulable)
}

func (n *node) free(at horizon) amounts {
	free := n.room.free(&n.occupancy(at).Usage)
	if n.reportsMemory {
		reported := n.reportedMemory - n.pendingMemory.value()
		if at == eventual {
			reported += n.releasedMemory + n.all.sums[memory].value() - n.lasting.sums[memory].value()
		}
		free[memory] = min(free[memory], reported)
	}
	return free
}

func (n *node) freeGPUs(at horizon) []gpu {
	if at == current || len(n.all.gpus) == 0 {
		return n.gpus
	}
	return n.room.appendFreeGPUs(nil, &n.lasting.Usage)
}

func (n *node) recountGPUs() { n.gpus = n.room.appendFreeGPUs(n.gpus[:0], &n.all.Usage) }

func (room *Room) appendFreeGPUs(free []gpu, u *Usage) []gpu {
	for _, g := range room.gpus {
		free = append(free, g.less(u))
	}
	return free
}

// takers counts the devices that have room for one share.
func takers(gpus []gpu, want *gpuRequest) (count int) {
	for i := range gpus {
		if gpus[i].takes(want) {
			count++
		}
	}
	return count
}

// claimed is the fraction that is taken of whatever the node has least of.
func (n *node) claimed() (fraction float64) {
	for d, free := range n.room.free(&n.all.Usage) {
		if total := n.room.total[d]; total > 0 {
			fraction = max(fraction, float64(total-max(0, free))/float64(total))
		}
	}
	if len(n.gpus) > 0 {
		var free int64
		for i := range n.gpus {
			free += n.gpus[i].share
		}
		fraction = max(fraction, 1-float64(free)/float64(len(n.gpus)*wholeGPU))
	}
	return fraction
}
