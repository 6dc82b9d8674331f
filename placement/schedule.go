package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// Outcome is what Schedule did for one demand.
type Outcome struct {
	Key    string
	Placed []Claim
	// Waiting counts the slots that fit nowhere now.
	Waiting int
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
