package placement

import (
	"math"

	"berth.dev/berth/api"
)

// rank orders the nodes that fit, within one domain of spreadBy. Lower is better, field by field.
type rank struct {
	// tier packs the preferences missed, the workload's tasks already there, free GPU that
	// the task has no use for, and whether it would move.
	tier        int64
	performance float64 // negated
	stranded    int64
	key         int64
}

// The parts of a tier.
const (
	tierMoves        = 1
	tierLeastWanted  = 1 << 1 // free GPU, where the workload asks for Spread by name
	tierOwnShift     = 2
	tierAccelerator  = 1 << 34
	tierMissingShift = 35
)

func (a *rank) less(b *rank) bool {
	switch {
	case a.tier != b.tier:
		return a.tier < b.tier
	case a.performance != b.performance:
		return a.performance < b.performance
	case a.stranded != b.stranded:
		return a.stranded < b.stranded
	}
	return a.key < b.key
}

// ranker ranks nodes for one demand.
type ranker struct {
	judge
	order     order
	spreads   bool // the workload's own tasks count against a node
	preferred []*selection
	tasks     tenancy
	costs     *costs // nil until needed
	// partition is nil without spreadBy, and then there is one domain.
	partition *partition
	domains   []domain
}

// domain is the nodes that have one value of the spreadBy label.
type domain struct {
	tasks int
	// shortlist has the best nodes, and may have stale entries below its top.
	shortlist heap
	// bar is a key from which on no node can enter the shortlist.
	bar int64
	// If costly is set, a node with free GPU can enter only by costing less than costBar, or as much with a key below keyBar.
	costly          bool
	costBar, keyBar int64
}

// unlabelled counts as the tasks of the nodes that lack the spreadBy label, so that they come last.
const unlabelled = math.MaxInt32

func (j judge) ranker() *ranker {
	j.index.renumber()
	k := &ranker{judge: j, tasks: j.workloads[j.workload]}
	k.spreads = j.rules.Strategy == api.Spread || j.rules.Strategy == "" && j.gpu.count == 0
	if !k.spreads {
		k.order = fullest
	}
	for _, s := range j.preferences {
		k.preferred = append(k.preferred, j.index.selection(s))
	}
	if j.rules.SpreadBy == "" {
		k.domains = make([]domain, 1)
		return k
	}
	k.partition = j.index.partition(j.rules.SpreadBy)
	k.domains = make([]domain, len(k.partition.values)+1)
	k.domains[0].tasks = unlabelled
	for n, own := range k.tasks {
		k.domain(n.row).tasks += own.indexes
	}
	return k
}

func (k *ranker) domain(row int) *domain {
	if k.partition == nil {
		return &k.domains[0]
	}
	return &k.domains[k.partition.domains[row]]
}

// preference is the sum of the weights of the preferences that a node meets.
func (k *ranker) preference(n *node) (weight int64) {
	for i, s := range k.preferred {
		if s.matches(n) {
			weight += k.preferences[i].weight
		}
	}
	return weight
}

// roughRank is the rank for a slot with no past, but for the costly field stranded.
func (k *ranker) roughRank(n *node) rank {
	r := rank{tier: (k.bestPreference-k.preference(n))<<tierMissingShift | tierMoves, key: k.index.keys[k.order][n.row]}
	if k.spreads {
		r.tier |= int64(k.tasks[n].indexes) << tierOwnShift
	}
	if k.gpu.count == 0 && r.key&acceleratorKey != 0 {
		if k.rules.Strategy == api.Spread {
			r.tier |= tierLeastWanted
		} else {
			r.tier |= tierAccelerator
		}
	}
	if want := k.rules.Performance; want != nil {
		r.performance = -n.room.measured[want.Capability]
	}
	return r
}

// weighsStranding is true on a node with free GPU, unless the workload names a strategy.
func (k *ranker) weighsStranding(r *rank) bool {
	return k.rules.Strategy == "" && r.key&acceleratorKey != 0
}

func (k *ranker) rank(n *node) rank {
	r := k.roughRank(n)
	if k.weighsStranding(&r) {
		r.stranded = k.cost(n.row)
	}
	return r
}

// standing is a node's whole rank for one slot.
type standing struct {
	node        *node
	domainTasks int
	rank
}

func (a *standing) beats(b *standing) bool {
	if a.node == nil || b.node == nil {
		return a.node != nil
	}
	if a.domainTasks != b.domainTasks {
		return a.domainTasks < b.domainTasks
	}
	return a.less(&b.rank)
}

// standing has no node if n is nil or does not take the slot.
func (k *ranker) standing(n *node, slot *Slot) standing {
	oldNode, replaced := k.replaced(slot)
	if n != oldNode {
		replaced = nil
	}
	if n == nil || !k.takes(n, replaced) {
		return standing{}
	}
	s := standing{n, k.domain(n.row).tasks, k.rank(n)}
	if oldNode != nil && k.domain(oldNode.row) == k.domain(n.row) {
		s.domainTasks--
	}
	if replaced != nil && k.spreads {
		s.tier -= 1 << tierOwnShift
	}
	if n.name == slot.Prefer {
		s.tier -= tierMoves
	}
	return s
}

type candidate struct {
	rank
	node    *node
	version uint32
}

// heap keeps its best candidate on top, or its worst while it is being filled.
type heap struct {
	items      []candidate
	worstFirst bool
}

func (h *heap) top() *candidate { return &h.items[0] }

func (h *heap) above(a, b *candidate) bool { return a.less(&b.rank) != h.worstFirst }

func (h *heap) push(c candidate) {
	i := len(h.items)
	h.items = append(h.items, c)
	for ; i > 0 && h.above(&c, &h.items[(i-1)/2]); i = (i - 1) / 2 {
		h.items[i] = h.items[(i-1)/2]
	}
	h.items[i] = c
}

func (h *heap) pop() {
	last := h.items[len(h.items)-1]
	if h.items = h.items[:len(h.items)-1]; len(h.items) > 0 {
		h.sink(0, last)
	}
}

// sink puts c at position i, or below it.
func (h *heap) sink(i int, c candidate) {
	for child := 2*i + 1; child < len(h.items); i, child = child, 2*child+1 {
		if child+1 < len(h.items) && h.above(&h.items[child+1], &h.items[child]) {
			child++
		}
		if !h.above(&h.items[child], &c) {
			break
		}
		h.items[i] = h.items[child]
	}
	h.items[i] = c
}

// turn puts the best candidate on top.
func (h *heap) turn() {
	h.worstFirst = false
	for i := len(h.items)/2 - 1; i >= 0; i-- {
		h.sink(i, h.items[i])
	}
}
