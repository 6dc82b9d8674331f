package placement

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"
)

// hold keeps the room that finishing Batch work frees for the first waiting demand that would then
// fit: for one of its slots, or for all of a gang. There is at most one, and it claims nothing.
type hold struct {
	turn    turn
	request *Request
	members map[*node]int // how many slots each node is to take
}

// slack is what later Batch work may still take on a held node. It starts as the room that was free
// when the hold began, and is never refilled, so the passing ends.
type slack struct {
	amounts  amounts
	gpuShare int64
}

func (s *slack) take(r *Request) {
	for d, need := range r.amounts {
		s.amounts[d] = max(0, s.amounts[d]-need)
	}
	s.gpuShare = max(0, s.gpuShare-r.gpu.total())
}

func (g *gpuRequest) total() int64 { return g.share * int64(g.count) }

func (h *hold) keeps(n *node) bool { return h != nil && h.members[n] > 0 }

// spares reports whether later work may use a node.
func (h *hold) spares(n *node, r *Request) bool {
	members := int64(h.members[n])
	if members == 0 {
		return true
	}
	if h.request.contends(r) {
		return false
	}
	at := eventual // work that stays must leave room for good
	if r.batch {
		at = current
	}
	for d, free := range n.free(at) {
		kept, need := members*h.request.amounts[d], r.amounts[d]
		if kept > 0 && need > max(0, free-kept) && (!r.batch || need > n.slack.amounts[d]) {
			return false
		}
	}
	if kept := h.request.gpu; kept.count > 0 && r.gpu.count > 0 {
		kept.share = wholeGPU
		return takers(n.freeGPUs(at), &kept) >= int(members)*kept.count+r.gpu.count || r.batch && r.gpu.total() <= n.slack.gpuShare
	}
	return true
}

// contends reports whether one task of either could keep the other off a node of any size.
func (r *Request) contends(other *Request) bool {
	return r.excludes(other) || other.excludes(r) ||
		slices.ContainsFunc(r.ports, func(p portRequest) bool {
			return p.number != 0 && slices.ContainsFunc(other.ports, func(q portRequest) bool { return p.port == q.port })
		}) ||
		slices.ContainsFunc(r.devices, func(a deviceRequest) bool {
			return a.consumes() && slices.ContainsFunc(other.devices, func(b deviceRequest) bool { return a.overlaps(b.name, b.attributes) })
		})
}

func (r *Request) excludes(other *Request) bool {
	return slices.ContainsFunc(r.rules.Excludes, func(label string) bool { return slices.Contains(other.rules.Labels, label) })
}

// serves reports whether the hold is still right for a demand that has changed.
func (h *hold) serves(d *Demand) bool {
	if d.Request != h.request || !d.Since.Equal(h.turn.since) {
		return false
	}
	held := 0
	for n, members := range h.members {
		held += members
		if slices.Contains(d.Avoid, n.name) || !slices.ContainsFunc(d.Slots, func(s Slot) bool { return s.Node == "" || s.Node == n.name }) {
			return false
		}
	}
	return !d.Request.rules.Gang || held == len(d.Slots)
}

func (e *Engine) release() {
	for n := range e.hold.members {
		e.wake(n)
	}
	e.hold = nil
}

// reviewHold ends a hold that no longer leads anywhere.
func (e *Engine) reviewHold() {
	if e.hold == nil {
		return
	}
	j := e.judge(&e.queue.waiters[e.hold.turn.key].Demand, e.now)
	for n, members := range e.hold.members {
		if !n.known || j.eventualRoom(n, members) < members {
			e.release()
			return
		}
	}
	if !e.hold.awaitsBatch() {
		e.release()
	}
}

func (h *hold) awaitsBatch() bool {
	for n := range h.members {
		if n.batchTasks() > 0 || n.releasedMemory > 0 {
			return true
		}
	}
	return false
}

func (n *node) batchTasks() int64 { return n.all.tasks - n.lasting.tasks }

// needsHold reports whether a refused line ahead of this turn might deserve the hold.
func (e *Engine) needsHold(next turn) bool {
	l, found := e.queue.hopeful.Min()
	return found && l.turn.before(next) && (e.hold == nil || l.turn.before(e.hold.turn))
}

// keepRoom gives the hold to the first hopeful line, or finds it hopeless. It reports whether that took a search.
func (e *Engine) keepRoom() bool {
	l, _ := e.queue.hopeful.Min()
	var h *hold
	if e.batchTasks > 0 {
		h = e.planHold(l.first)
	}
	if h == nil || !h.awaitsBatch() {
		e.queue.set(l, hopeless)
		return e.batchTasks > 0
	}
	if e.hold != nil {
		e.release()
	}
	e.hold = h
	for n := range h.members {
		n.slack = slack{amounts: n.free(current)}
		for _, g := range n.gpus {
			n.slack.gpuShare += g.share
		}
	}
	return true
}

// planHold returns nil if the waiter would not fit even with all Batch work gone.
func (e *Engine) planHold(w *waiter) *hold {
	j, gang := e.judge(&w.Demand, e.now), w.Request.rules.Gang
	h := &hold{turnOf(&w.Demand), w.Request, map[*node]int{}}
	wanted := 1
	if gang {
		wanted = len(w.Slots)
		for _, slot := range w.Slots {
			if slot.Node == "" {
				continue
			}
			n := e.nodes[slot.Node]
			if n == nil || j.eventualRoom(n, h.members[n]+1) <= h.members[n] {
				return nil
			}
			h.members[n]++
			wanted--
		}
	}
	type option struct {
		node    *node
		room    int
		missing float64
	}
	better := func(a, b option) int {
		return cmp.Or(b.room-a.room, cmp.Compare(a.missing, b.missing),
			cmp.Compare(a.node.batchTasks(), b.node.batchTasks()), strings.Compare(a.node.name, b.node.name))
	}
	var options []option
	for _, n := range e.index.nodes {
		if n == nil || !gang && (n.batchTasks() == 0 || w.pinned != nil && !w.pinned[n.name]) {
			continue
		}
		if room := j.eventualRoom(n, h.members[n]+wanted) - h.members[n]; room > 0 {
			if next := (option{n, room, j.missing(n, room)}); wanted > 1 || len(options) == 0 {
				options = append(options, next)
			} else if better(next, options[0]) < 0 {
				options[0] = next
			}
		}
	}
	slices.SortFunc(options, better)
	hosts := map[*host]bool{}
	for _, o := range options {
		if take := min(wanted, o.room); take > 0 && !hosts[o.node.host] {
			hosts[o.node.host] = j.fixesPort()
			h.members[o.node] += take
			wanted -= take
		}
	}
	if wanted > 0 {
		return nil
	}
	return h
}

// eventualRoom counts the tasks, up to limit, that a node would take with its Batch work gone.
func (j *judge) eventualRoom(n *node, limit int) int {
	if j.avoid[n.name] || j.failures(n, nil, eventual) != 0 {
		return 0
	}
	if limit <= 1 || j.excludes(j.Request) || j.fixesPort() {
		return min(1, limit)
	}
	room := int64(limit)
	for d, free := range n.free(eventual) {
		room = min(room, times(j.amounts[d], free))
	}
	for i := range j.devices {
		if want := &j.devices[i]; want.consumes() {
			room = min(room, times(want.count, n.room.available(&n.lasting.Usage, want)))
		}
	}
	if most := int64(j.rules.MaxPerNode); most > 0 && j.batch {
		room = min(room, most)
	} else if most > 0 {
		room = min(room, most-int64(j.own(n, nil)))
	}
	if j.gpu.count == 0 {
		return int(room)
	}
	gpus := n.freeGPUs(eventual)
	return sort.Search(int(room), func(fewer int) bool {
		tasks, shares := int64(fewer+1), int64(0)
		for _, g := range gpus {
			if g.takes(&j.gpu) { // a task has each device at most once
				shares += min(tasks, times(j.gpu.share, g.share), times(j.gpu.memory, g.memory))
			}
		}
		return shares < tasks*int64(j.gpu.count)
	})
}

// times is how often need goes into free.
func times(need, free int64) int64 {
	if need == 0 {
		return math.MaxInt64
	}
	return max(0, free) / need
}

// missing is how far a node is from having room for this many tasks: the sum, over what they ask for, of the fraction that it lacks.
func (r *Request) missing(n *node, tasks int) (total float64) {
	lacks := func(free, need int64) {
		if need > 0 {
			total += max(0, 1-float64(max(0, free))/float64(need)/float64(tasks))
		}
	}
	for d, free := range n.free(current) {
		lacks(free, r.amounts[d])
	}
	var shares int64
	for _, g := range n.gpus {
		if r.gpu.accepts(g.model) {
			shares += min(g.share, r.gpu.share*int64(tasks))
		}
	}
	lacks(shares, r.gpu.total())
	return total
}
