package placement

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// index keeps what a search reads of every node in flat arrays, by row. A claim updates one row,
// and a search passes over most rows with one comparison, which measures faster than a tree.
type index struct {
	nodes []*node // nil for a row that is not in use
	free  []rowRoom
	keys  [orders][]int64

	unused     []int
	byName     []int // rows
	renumbered bool  // the keys' ordinals agree with byName

	selections map[string]*selection // by selector
	partitions map[string]*partition // by label
	costs      map[costShape]*costs
}

type rowRoom struct {
	amounts  amounts
	gpuShare int32  // the most on one device
	version  uint32 // of the node
}

// order is a ranking of nodes that holds for any request. The lowest key comes first.
type order int

const (
	emptiest order = iota
	fullest
	orders
)

// A key's parts are, from the weightiest: the node is closed; it has free GPU; how full it is; its name.
const (
	closedKey      = 1 << 62
	acceleratorKey = 1 << 61
	ordinalBits    = 22
	ordinalMask    = 1<<ordinalBits - 1
)

// maxMemos bounds the selectors, the labels and the shapes whose answers are remembered for each node.
const maxMemos = 512

func (x *index) insert(n *node) {
	if last := len(x.unused) - 1; last >= 0 {
		n.row, x.unused = x.unused[last], x.unused[:last]
	} else {
		n.row = len(x.nodes)
		x.nodes, x.free = append(x.nodes, nil), append(x.free, rowRoom{})
		for o := range x.keys {
			x.keys[o] = append(x.keys[o], 0)
		}
	}
	x.nodes[n.row] = n
	x.byName, x.renumbered = slices.Insert(x.byName, x.position(n.name), n.row), false
	x.relabel(n)
	x.revise(n)
}

// remove takes a node that is closed, so searches already pass over its row.
func (x *index) remove(n *node) {
	i := x.position(n.name)
	x.byName = slices.Delete(x.byName, i, i+1)
	x.nodes[n.row], x.unused = nil, append(x.unused, n.row)
}

func (x *index) position(name string) int {
	i, _ := slices.BinarySearchFunc(x.byName, name, func(row int, name string) int { return strings.Compare(x.nodes[row].name, name) })
	return i
}

// renumber makes keys break ties by name. It waits for a search, because nodes tend to join together.
func (x *index) renumber() {
	if x.renumbered {
		return
	}
	for ordinal, row := range x.byName {
		for _, keys := range x.keys {
			keys[row] = keys[row]&^ordinalMask | int64(ordinal)
		}
	}
	x.renumbered = true
}

// revise is update for a node whose room or claims have changed.
func (x *index) revise(n *node) {
	n.version = max(1, x.free[n.row].version+1) // it goes on rising when another node takes the row
	x.update(n)
}

func (x *index) update(n *node) {
	room := rowRoom{amounts: n.free(current), version: n.version}
	for i := range n.gpus {
		room.gpuShare = max(room.gpuShare, int32(n.gpus[i].share))
	}
	x.free[n.row] = room

	common := x.keys[0][n.row] & ordinalMask
	if n.closed() != 0 {
		common |= closedKey
	}
	if room.gpuShare > 0 {
		common |= acceleratorKey
	}
	// Tasks count apart from their claims, since many claim nothing. The first few count most:
	// one weighs about as much as a tenth of the load, so noise in the load does not herd them.
	tasks := float64(n.all.tasks)
	claimed, crowding := n.claimed(), tasks/(tasks+32)
	x.keys[emptiest][n.row] = common | int64((claimed+crowding+n.load/4)*(1<<36))<<ordinalBits
	// Packing looks at load only between nodes that are otherwise equal.
	x.keys[fullest][n.row] = common | (int64((2-claimed-crowding)*(1<<27))<<10|int64(n.load*1000))<<ordinalBits
}

// relabel forgets what was remembered of a node's labels.
func (x *index) relabel(n *node) {
	for _, s := range x.selections {
		if n.row < len(s.answers) {
			s.answers[n.row] = unasked
		}
	}
	for label, p := range x.partitions {
		if p.place(n); len(p.values) > 2*len(x.nodes) {
			delete(x.partitions, label) // most of its values are gone
		}
	}
}

// selection remembers which nodes a selector matches.
type selection struct {
	selector labels.Selector
	answers  []answer // by row
}

type answer uint8

const (
	unasked answer = iota
	matched
	unmatched
)

// selection is nil for the empty selector.
func (x *index) selection(s selector) *selection {
	if s.parsed == nil {
		return nil
	}
	return remember(&x.selections, s.text, func() *selection { return &selection{selector: s.parsed} })
}

func (s *selection) matches(n *node) bool {
	if s == nil {
		return true
	}
	s.answers = extend(s.answers, n.row)
	if s.answers[n.row] == unasked {
		s.answers[n.row] = unmatched
		if s.selector.Matches(labels.Set(n.labels)) {
			s.answers[n.row] = matched
		}
	}
	return s.answers[n.row] == matched
}

// refuses reports a known mismatch, without reading the node.
func (s *selection) refuses(row int) bool {
	return s != nil && row < len(s.answers) && s.answers[row] == unmatched
}

// partition numbers the values of one label from 1. Nodes without the label are in domain 0.
type partition struct {
	label   string
	values  map[string]int32
	domains []int32 // by row
}

func (x *index) partition(label string) *partition {
	return remember(&x.partitions, label, func() *partition {
		p := &partition{label: label, values: map[string]int32{}, domains: make([]int32, len(x.nodes))}
		for _, row := range x.byName {
			p.place(x.nodes[row])
		}
		return p
	})
}

func (p *partition) place(n *node) {
	p.domains = extend(p.domains, n.row)
	p.domains[n.row] = 0
	if value, ok := n.labels[p.label]; ok {
		if p.values[value] == 0 {
			p.values[value] = int32(len(p.values) + 1)
		}
		p.domains[n.row] = p.values[value]
	}
}

func extend[T any](byRow []T, row int) []T {
	if row < len(byRow) {
		return byRow
	}
	return append(byRow, make([]T, row+1-len(byRow))...)
}

func remember[K comparable, T any](memos *map[K]*T, key K, build func() *T) *T {
	if memo := (*memos)[key]; memo != nil {
		return memo
	}
	if *memos == nil || len(*memos) >= maxMemos {
		*memos = map[K]*T{}
	}
	memo := build()
	(*memos)[key] = memo
	return memo
}
