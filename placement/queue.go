package placement

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"
)

// Outcome is what Schedule did for one demand.
type Outcome struct {
	Key    string
	Placed []Claim
	// Waiting counts the slots that fit nowhere now.
	Waiting int
}

// turn is a demand's place in the queue.
type turn struct {
	priority int32
	since    time.Time
	key      string
}

func turnOf(d *Demand) turn { return turn{d.Request.priority, d.Since, d.Key} }

func (a turn) before(b turn) bool {
	if a.priority != b.priority {
		return a.priority > b.priority
	}
	if order := a.since.Compare(b.since); order != 0 {
		return order < 0
	}
	return a.key < b.key
}

type waiter struct {
	Demand
	line *line
	// Slots[:refused] fit nowhere in an attempt that the limit cut short.
	refused int
	tried   bool
	// pinned has the nodes that slots are tied to, and is nil if any slot may go anywhere.
	pinned   map[string]bool
	replaces bool
}

// line is the waiting demands that fit in exactly the same places. If its first is refused, all are.
type line struct {
	shape   string
	memory  int64
	waiters *btree.BTreeG[*waiter]
	first   *waiter
	turn    turn // of first
	state   lineState
	// wokenBy has the only nodes that can have room for an awake line. It is nil if any might.
	wokenBy []*node
	// unanswered are the waiters that have had no outcome yet.
	unanswered []*waiter
}

type lineState int

const (
	hopeless lineState = iota // it would not fit even if all Batch work finished
	hopeful                   // it does not fit now
	awake                     // it is to be tried
)

type queue struct {
	waiters        map[string]*waiter
	lines          map[string]*line
	byMemory       *btree.BTreeG[*line]
	awake, hopeful *btree.BTreeG[*line]
	gangs          map[*line]bool
	// woken has the nodes that have changed since the lines were last held against them.
	woken map[*node]bool
	// answers has the refused lines that new waiters have joined.
	answers []*line
	// mostPorts is the most that any demand has asked for.
	mostPorts int
	// fixedPorts has those that any demand has asked for by number.
	fixedPorts map[port]bool
}

func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

func newQueue() queue {
	byTurn := func(a, b *line) bool { return a.turn.before(b.turn) }
	return queue{
		waiters: map[string]*waiter{}, lines: map[string]*line{}, gangs: map[*line]bool{}, woken: map[*node]bool{},
		awake: newTree(byTurn), hopeful: newTree(byTurn), fixedPorts: map[port]bool{},
		byMemory: newTree(func(a, b *line) bool { return a.memory < b.memory || a.memory == b.memory && a.shape < b.shape }),
	}
}

// shape is equal for requests that fit in the same places. It is "" for one that depends on its own tasks.
func (r *Request) shape() string {
	if r.rules.Gang || r.rules.MaxPerNode > 0 {
		return ""
	}
	text := fmt.Appendf(nil, "%d %d %d %d %q %t %t %d %q %q %q %q", r.amounts, r.gpu.count, r.gpu.share, r.gpu.memory, r.gpu.models,
		r.batch, r.jobSocket, r.trustRank, r.revocable, r.selector.text, r.rules.Labels, r.rules.Excludes)
	for _, p := range r.ports {
		text = fmt.Appendf(text, " %s", p.port)
	}
	for _, d := range r.devices {
		text = fmt.Appendf(text, " %q %q %d %d", d.name, d.attributes, d.provenance, d.count)
	}
	if want := r.rules.Performance; want != nil {
		text = fmt.Appendf(text, " %q %v", want.Capability, want.Min)
	}
	return string(text)
}

func sameDemand(a, b *Demand) bool {
	return a.Request == b.Request && a.Since.Equal(b.Since) && slices.Equal(a.Avoid, b.Avoid) &&
		slices.EqualFunc(a.Slots, b.Slots, func(x, y Slot) bool {
			if x.Replaces != nil && y.Replaces != nil && *x.Replaces == *y.Replaces {
				x.Replaces = y.Replaces
			}
			return x == y
		})
}

// Want queues a demand, or replaces the one with its key. A demand with no slots is withdrawn.
func (e *Engine) Want(d Demand) {
	q := &e.queue
	if old := q.waiters[d.Key]; old != nil {
		if sameDemand(&old.Demand, &d) {
			return
		}
		q.leave(old)
	}
	if e.hold != nil && e.hold.turn.key == d.Key && !e.hold.serves(&d) {
		e.release()
	}
	if len(d.Slots) == 0 {
		return
	}
	d.Slots, d.Avoid = slices.Clone(d.Slots), slices.Clone(d.Avoid)
	w, anywhere := &waiter{Demand: d}, false
	for _, slot := range d.Slots {
		if slot.Node != "" {
			if w.pinned == nil {
				w.pinned = map[string]bool{}
			}
			w.pinned[slot.Node] = true
		}
		anywhere, w.replaces = anywhere || slot.Node == "", w.replaces || slot.Replaces != nil
	}
	shape := d.Request.shape()
	if shape == "" || w.pinned != nil || w.replaces || len(d.Avoid) > 0 {
		shape = "key " + d.Key
	}
	if anywhere {
		w.pinned = nil
	}
	q.join(w, shape)
}

// Withdraw takes a demand out of the queue.
func (e *Engine) Withdraw(key string) { e.Want(Demand{Key: key}) }

func (q *queue) join(w *waiter, shape string) {
	l := q.lines[shape]
	if l == nil {
		l = &line{shape: shape, memory: w.Request.amounts[memory], waiters: newTree(func(a, b *waiter) bool {
			return turnOf(&a.Demand).before(turnOf(&b.Demand))
		})}
		q.lines[shape] = l
		q.byMemory.Set(l)
		if w.Request.rules.Gang {
			q.gangs[l] = true
		}
	}
	w.line, q.waiters[w.Key], q.mostPorts = l, w, max(q.mostPorts, len(w.Request.ports))
	for _, p := range w.Request.ports {
		q.fixedPorts[p.port] = true
	}
	l.waiters.Set(w)
	if l.unanswered = append(l.unanswered, w); len(l.unanswered) == 1 && l.first != nil {
		q.answers = append(q.answers, l)
	}
	if l.first == nil || turnOf(&w.Demand).before(l.turn) {
		l.wokenBy = nil // it may be ahead of the work for which room is kept
		q.set(l, awake)
	}
}

func (q *queue) leave(w *waiter) {
	l := w.line
	delete(q.waiters, w.Key)
	w.line = nil
	l.waiters.Delete(w)
	if l.first == w {
		q.set(l, l.state)
	}
}

// set files a line under its state and its first waiter, or drops it if it is empty.
func (q *queue) set(l *line, state lineState) {
	trees := [...]*btree.BTreeG[*line]{hopeful: q.hopeful, awake: q.awake}
	if l.state != hopeless {
		trees[l.state].Delete(l)
	}
	if l.first, _ = l.waiters.Min(); l.first == nil {
		l.state = hopeless
		delete(q.lines, l.shape)
		delete(q.gangs, l)
		q.byMemory.Delete(l)
		return
	}
	if l.state, l.turn = state, turnOf(&l.first.Demand); state != hopeless {
		trees[state].Set(l)
	}
}

// wake notes that a node may have room that it lacked.
func (e *Engine) wake(n *node) {
	if e.trials == 0 && len(e.queue.lines) > 0 {
		e.queue.woken[n] = true
	}
}

// wakeForMemory is wake for a node of which only the free memory has changed. It spares the
// lines that need no more than there was, or more than there is.
func (e *Engine) wakeForMemory(n *node, before, after int64) {
	if before = max(0, before); after <= before {
		return
	}
	e.queue.byMemory.Ascend(&line{memory: before + 1}, func(l *line) bool {
		if l.memory <= after {
			e.reconsider(l, []*node{n})
		}
		return l.memory <= after
	})
	for l := range e.queue.gangs {
		if l.memory > 0 && after/l.memory > before/l.memory && before/l.memory < int64(len(l.first.Slots)) {
			e.reconsider(l, []*node{n})
		}
	}
}

// wakeLines holds the lines against the nodes that have changed.
func (e *Engine) wakeLines() {
	q := &e.queue
	if len(q.woken) == 0 {
		return
	}
	e.reviewHold()
	nodes := slices.DeleteFunc(slices.Collect(maps.Keys(q.woken)), func(n *node) bool { return n.closed() != 0 })
	q.woken = map[*node]bool{}
	if len(nodes) == 0 {
		return
	}
	var most amounts
	for _, n := range nodes {
		now, later := n.free(current), n.free(eventual)
		for d := range most {
			most[d] = max(most[d], now[d], later[d])
		}
	}
	q.byMemory.Scan(func(l *line) bool {
		if l.first.Request.amounts.short(most) < 0 {
			e.reconsider(l, nodes)
		}
		return l.memory <= most[memory]
	})
}

// reconsider wakes a line if one of the nodes has room for it, and gives it hope if one will have.
func (e *Engine) reconsider(l *line, nodes []*node) {
	switch {
	case e.mayFit(l.first, nodes, current):
		if l.state == awake {
			l.wokenBy, l.first.refused = nil, 0
			return
		}
		l.wokenBy = nodes
		e.queue.set(l, awake)
	case l.state == hopeless && e.batchTasks > 0 && e.mayFit(l.first, nodes, eventual):
		e.queue.set(l, hopeful)
	}
}

// mayFit is false only if none of the nodes takes any of the waiter's slots.
func (e *Engine) mayFit(w *waiter, nodes []*node, at horizon) bool {
	j := e.judge(&w.Demand, e.now)
	return slices.ContainsFunc(nodes, func(n *node) bool {
		if !n.known || w.pinned != nil && !w.pinned[n.name] || at == current && j.passesOver(n) {
			return false
		}
		failed := j.failures(n, nil, at)
		if w.replaces && j.own(n, nil) > 0 {
			failed &^= failCoResidency | failMaxPerNode
		}
		return failed == 0
	})
}

// Pending reports whether Schedule has work to do.
func (e *Engine) Pending() bool {
	q := &e.queue
	return q.awake.Len() > 0 || len(q.woken) > 0 || len(q.answers) > 0 || e.needsHold(lastTurn)
}

var lastTurn = turn{priority: math.MinInt32, since: time.Unix(1<<60, 0)}

// Schedule tries the demands that are new, or that an event could have unblocked, by priority and
// then age. It adds the claims that it makes, and takes their slots out of their demands. It stops
// after about limit claims or refusals, but never inside a gang.
func (e *Engine) Schedule(now time.Time, limit int) (outcomes []Outcome) {
	q := &e.queue
	e.now = now
	for limit = max(1, limit); limit > 0; {
		e.wakeLines()
		next := lastTurn
		l, found := q.awake.Min()
		if found {
			next = l.turn
		}
		switch {
		case e.needsHold(next):
			if e.keepRoom() {
				limit--
			}
		case !found:
			for _, l := range q.answers {
				outcomes = l.answer(outcomes)
			}
			q.answers = nil
			return outcomes
		case l.wokenBy != nil && !e.mayFit(l.first, l.wokenBy, current): // earlier work took the room
			q.set(l, hopeful)
			outcomes = l.answer(outcomes)
		default:
			outcome := e.try(l.first, limit)
			outcomes, limit = append(outcomes, outcome), limit-max(1, len(outcome.Placed))
			if l.state != awake {
				outcomes = l.answer(outcomes)
			}
		}
	}
	return outcomes
}

// answer tells the new waiters of a refused line that they wait.
func (l *line) answer(outcomes []Outcome) []Outcome {
	for _, w := range l.unanswered {
		if w.line == l && !w.tried {
			w.tried = true
			outcomes = append(outcomes, Outcome{Key: w.Key, Waiting: len(w.Slots)})
		}
	}
	l.unanswered = nil
	return outcomes
}

func (e *Engine) try(w *waiter, limit int) Outcome {
	untried := w.Slots[w.refused:]
	f := e.fill(e.judge(&w.Demand, e.now), untried, limit)
	// The refused slots close up against the untried ones, which may be many.
	end := w.refused + len(f.placed) + len(f.refused)
	if len(f.placed) > 0 {
		copy(w.Slots[end-len(f.refused):], f.refused)
		copy(w.Slots[len(f.placed):], w.Slots[:w.refused])
		w.Slots = w.Slots[len(f.placed):]
	}
	w.refused += len(f.refused)
	if f.full {
		w.refused = len(w.Slots)
	}
	outcome := Outcome{w.Key, f.placed, w.refused}

	if !w.tried || len(f.placed) > 0 {
		e.learn(w.Request, cmp.Or(len(f.placed), 1))
	}
	w.tried = true
	if len(f.placed) > 0 && e.hold != nil {
		if e.hold.turn.key == w.Key {
			e.release()
		} else if w.Request.rules.Gang {
			e.reviewHold() // a gang's claims wake nothing
		}
	}
	if len(w.Slots) == 0 {
		e.queue.leave(w)
	} else if w.refused == len(w.Slots) {
		w.refused = 0
		e.queue.set(w.line, hopeful)
	} else {
		w.line.wokenBy = nil // so that the rest is tried, and gets its outcome
	}
	return outcome
}
