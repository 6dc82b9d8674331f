package planner

import (
	"time"

	"github.com/tidwall/btree"
)

// queue is a set of keys in order of arrival.
type queue struct {
	order   []string
	members map[string]struct{}
}

func (q *queue) len() int { return len(q.order) }

func (q *queue) has(key string) bool {
	_, found := q.members[key]
	return found
}

func (q *queue) add(key string) {
	if q.members == nil {
		q.members = map[string]struct{}{}
	}
	if !q.has(key) {
		q.members[key], q.order = struct{}{}, append(q.order, key)
	}
}

func (q *queue) take(limit int) []string {
	count := min(limit, len(q.order))
	taken := q.order[:count:count]
	q.order = q.order[count:]
	for _, key := range taken {
		delete(q.members, key)
	}
	return taken
}

// timers has at most one time for each key.
type timers struct {
	byKey  map[string]time.Time
	byTime *btree.BTreeG[timer]
}

type timer struct {
	at  time.Time
	key string
}

func newTimers() timers {
	less := func(a, b timer) bool { return a.at.Before(b.at) || a.at.Equal(b.at) && a.key < b.key }
	return timers{map[string]time.Time{}, btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// set replaces the key's time. The zero time clears it.
func (t *timers) set(key string, at time.Time) {
	if old, found := t.byKey[key]; found {
		t.byTime.Delete(timer{old, key})
		delete(t.byKey, key)
	}
	if !at.IsZero() {
		t.byKey[key] = at
		t.byTime.Set(timer{at, key})
	}
}

func (t *timers) next() time.Time {
	first, _ := t.byTime.Min()
	return first.at
}

func (t *timers) due(now time.Time) (keys []string) {
	for {
		first, found := t.byTime.Min()
		if !found || first.at.After(now) {
			return keys
		}
		t.set(first.key, time.Time{})
		keys = append(keys, first.key)
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
