package placement

import (
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/btree"
)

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
