package placement

import (
	"math"
	"slices"
	"time"

	"berth.dev/berth/api"
)

// Place fills what it can of a demand at once, outside the queue, and adds the claims. A gang gets
// all or none. Room kept for waiting work is respected; a demand with no Since counts as new.
func (e *Engine) Place(d Demand, now time.Time) []Claim {
	placed := e.fill(e.judgeAtOnce(&d, now), d.Slots, math.MaxInt).placed
	e.learn(d.Request, max(len(placed), min(1, len(d.Slots))))
	return placed
}

func (e *Engine) judgeAtOnce(d *Demand, now time.Time) judge {
	if d.Since.IsZero() {
		d.Since = now
	}
	j := e.judge(d, now)
	j.yields = j.yields && e.hold.request.workload != j.workload
	return j
}

// filling is the result of one attempt. The slots after the placed and the refused ones were not tried.
type filling struct {
	placed  []Claim
	refused []Slot
	// full is set if no node is left for a slot that could go anywhere.
	full bool
}

func (e *Engine) fill(j judge, slots []Slot, limit int) (f filling) {
	if !j.rules.Gang {
		return j.fillEach(slots, limit)
	}
	e.tentatively(func() bool {
		if f = j.fillEach(slots, math.MaxInt); len(f.placed) < len(slots) {
			f = filling{refused: slots}
		}
		return len(f.placed) > 0
	})
	return f
}

// fillEach places up to limit slots in order. It stops at a refusal that would hold for all that follow.
func (j judge) fillEach(slots []Slot, limit int) (f filling) {
	s := search{ranker: j.ranker(), wanted: min(limit, len(slots))}
	special := -1 // the last slot that might fit where others do not; found when first needed
	for i := range slots {
		if len(f.placed) == limit {
			break
		}
		if n := s.choose(&slots[i]); n != nil {
			if f.placed == nil {
				f.placed = make([]Claim, 0, min(s.wanted, 4096))
			}
			f.placed = append(f.placed, s.claim(n, &slots[i]))
			continue
		}
		if slots[i].Node == "" && special < 0 {
			for special = len(slots); special > i && slots[special-1].Replaces == nil; special-- {
			}
		}
		if slots[i].Node == "" && special <= i {
			f.full = true
			break
		}
		f.refused = append(f.refused, slots[i])
	}
	return f
}

// search places the slots of one demand. It passes over the index once, for the best nodes of each
// domain. As many as there are slots are enough, because a claim changes the rank of its node alone.
type search struct {
	*ranker
	wanted int
	listed bool
	// open has the domains whose shortlists are not empty, the best first.
	open []*domain
}

// choose returns nil if no node takes the slot.
func (s *search) choose(slot *Slot) *node {
	if slot.Node != "" {
		n := s.nodes[slot.Node]
		if n == nil {
			return nil
		}
		return s.standing(n, slot).node
	}
	if !s.listed {
		s.list()
	}
	var first *node
	if len(s.open) > 0 {
		first = s.open[0].shortlist.top().node
	}
	if slot.Prefer == "" && slot.Replaces == nil {
		return first
	}
	oldNode, _ := s.replaced(slot)
	var nearby *node
	if oldNode != nil && len(s.domain(oldNode.row).shortlist.items) > 0 {
		nearby = s.domain(oldNode.row).shortlist.top().node
	}
	var best standing
	for _, n := range [...]*node{first, nearby, oldNode, s.nodes[slot.Prefer]} {
		if next := s.standing(n, slot); next.beats(&best) {
			best = next
		}
	}
	return best.node
}

// list fills the shortlists.
func (s *search) list() {
	for i := range s.domains {
		items := make([]candidate, 0, min(s.wanted, len(s.nodes)/len(s.domains)))
		s.domains[i] = domain{tasks: s.domains[i].tasks, shortlist: heap{items, true}, bar: closedKey}
	}
	if s.barred == 0 {
		// Taking the likely winners first spares the shortlists most of their churn.
		guess := s.guessBar()
		s.scan(0, guess)
		s.scan(guess, closedKey)
	}
	s.listed, s.open = true, nil
	for i := range s.domains {
		if d := &s.domains[i]; len(d.shortlist.items) > 0 {
			d.shortlist.turn()
			s.open = append(s.open, d)
		}
	}
	slices.SortFunc(s.open, compareDomains)
}

// guessBar estimates, from a sample, the key below which there are enough nodes. Any guess is safe.
func (s *search) guessBar() int64 {
	const samples, worthwhile = 256, 16
	keys, need := s.index.keys[s.order], s.need()
	stride := len(keys) / samples
	if stride == 0 || s.wanted < worthwhile {
		return 0
	}
	sample := make([]int64, 0, samples)
	for row := 0; row < samples*stride; row += stride {
		if s.index.free[row].holds(&need) && !s.selected.refuses(row) {
			sample = append(sample, keys[row])
		}
	}
	slices.Sort(sample)
	if at := s.wanted*len(s.domains)/stride + 1; at < len(sample) {
		return min(sample[at], closedKey)
	}
	return 0
}

func (r *Request) need() rowRoom {
	need := rowRoom{amounts: r.amounts, gpuShare: int32(r.gpu.share)}
	for d, amount := range need.amounts {
		if amount == 0 {
			need.amounts[d] = math.MinInt64
		}
	}
	return need
}

func (has *rowRoom) holds(need *rowRoom) bool {
	return has.gpuShare >= need.gpuShare && has.amounts[cpu] >= need.amounts[cpu] &&
		has.amounts[memory] >= need.amounts[memory] && has.amounts[capacity] >= need.amounts[capacity]
}

// scan offers the nodes with keys from one up to another.
func (s *search) scan(from, to int64) {
	if from == to {
		return
	}
	d, keys, need := &s.domains[0], s.index.keys[s.order], s.need()
	free := s.index.free[:len(keys)]
	var domains []int32
	if s.partition != nil {
		domains = s.partition.domains
	}
	for row, key := range keys {
		if domains != nil {
			d = &s.domains[domains[row]]
		}
		if key >= min(d.bar, to) || key < from || !free[row].holds(&need) {
			continue
		}
		if s.selected.refuses(row) {
			continue
		}
		if d.costly && key&acceleratorKey != 0 {
			if cost := s.cost(row); cost > d.costBar || cost == d.costBar && key >= d.keyBar {
				continue
			}
		}
		s.offer(d, s.index.nodes[row])
	}
}

// offer puts a node on its domain's shortlist if it belongs there. The cheapest reasons against it come first.
func (s *search) offer(d *domain, n *node) {
	list := &d.shortlist
	full := len(list.items) == s.wanted
	c := candidate{s.roughRank(n), n, n.version}
	if s.weighsStranding(&c.rank) {
		if c.stranded = math.MinInt64; full && !c.less(&list.top().rank) {
			return
		}
		c.stranded = s.cost(n.row)
	}
	if full && !c.less(&list.top().rank) || !s.takes(n, nil) {
		return
	}
	if full {
		list.sink(0, c)
	} else if list.push(c); len(list.items) < s.wanted {
		return
	}
	// Once only its cost and key can speak against the worst of the list, those alone decide.
	worst := &list.top().rank
	if worst.tier&^(tierAccelerator|tierLeastWanted) != tierMoves || s.rules.Performance != nil {
		return
	}
	if d.costly = s.weighsStranding(worst); d.costly {
		d.costBar, d.keyBar = worst.stranded, worst.key
	} else {
		d.bar = worst.key
	}
}

func compareDomains(a, b *domain) int {
	switch {
	case a == b:
		return 0
	case a.tasks < b.tasks, a.tasks == b.tasks && a.shortlist.top().less(&b.shortlist.top().rank):
		return -1
	}
	return 1
}

// claim binds a slot to a node that takes it.
func (s *search) claim(n *node, slot *Slot) Claim {
	c := Claim{n.name, s.Request, slot.Index, s.bind(n)}
	if oldNode, _ := s.replaced(slot); oldNode != nil {
		s.domain(oldNode.row).tasks--
		s.reorder(s.domain(oldNode.row))
	}
	if s.tasks == nil {
		s.tasks = make(tenancy, min(s.wanted, len(s.nodes)))
		s.workloads[s.workload] = s.tasks
	}
	s.record(n, tenant{s.Request, c.Binding, slot.Index, n.reports}, 1)
	d := s.domain(n.row)
	d.tasks++
	if len(s.ports) > 0 && len(n.host.nodes) > 1 && (s.fixesPort() || !n.host.hasPorts(s.Request)) {
		s.listed = false // the claim has changed the other nodes at this address too
	}
	if !s.listed {
		return c
	}
	list := &d.shortlist
	for len(list.items) > 0 && list.top().version != list.top().node.version {
		list.pop()
	}
	if s.takes(n, nil) {
		list.push(candidate{s.rank(n), n, n.version})
	}
	s.reorder(d)
	return c
}

// reorder moves a domain that has changed to its place among the open ones.
func (s *search) reorder(d *domain) {
	if !s.listed {
		return
	}
	if i := slices.Index(s.open, d); i >= 0 {
		s.open = slices.Delete(s.open, i, i+1)
	}
	if len(d.shortlist.items) > 0 {
		i, _ := slices.BinarySearchFunc(s.open, d, compareDomains)
		s.open = slices.Insert(s.open, i, d)
	}
}

func (j *judge) bind(n *node) *api.Binding {
	if j.gpu.count == 0 && len(j.ports) == 0 && !slices.ContainsFunc(j.devices, func(d deviceRequest) bool { return d.consumes() }) {
		return nil
	}
	b := &api.Binding{}
	if j.gpu.count > 0 {
		b.GPUs = j.mix.chooseGPUs(n, j.Request)
	}
	if len(j.ports) > 0 {
		b.Ports, _ = n.host.pickPorts(j.Request)
	}
	if len(j.devices) > 0 {
		b.Devices, _ = n.room.bindDevices(&n.all.Usage, j.Request)
	}
	return b
}
