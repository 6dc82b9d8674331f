package fsm

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// Narrow nodes keep down what each Apply copies.
const treeDegree = 16

// table is a copy-on-write map in key order.
type table[V any] struct{ tree btree.Map[string, V] }

// fork returns a table that can be written without touching t. Copy writes to
// its receiver, so t is passed by value: other goroutines are reading the original.
func (t table[V]) fork() table[V] {
	if t.tree.Len() == 0 {
		return table[V]{*btree.NewMap[string, V](treeDegree)}
	}
	return table[V]{*t.tree.Copy()}
}

func (t *table[V]) get(key string) V {
	value, _ := t.tree.Get(key)
	return value
}

func (t *table[V]) set(key string, value V) { t.tree.Set(key, value) }
func (t *table[V]) delete(key string)       { t.tree.Delete(key) }

// scan yields the entries whose keys have the prefix and come after the given key.
func (t *table[V]) scan(prefix, after string) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		t.tree.Ascend(max(prefix, after), func(key string, value V) bool {
			return key == after || strings.HasPrefix(key, prefix) && yield(key, value)
		})
	}
}

func (t *table[V]) values(prefix string) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.scan(prefix, "")(func(_ string, value V) bool { return yield(value) })
	}
}

// clear deletes the entries whose keys have the prefix.
func (t *table[V]) clear(prefix string) {
	var keys []string
	for key := range t.scan(prefix, "") {
		keys = append(keys, key)
	}
	for _, key := range keys {
		t.delete(key)
	}
}

// taskIndex holds tasks in order of an owner (a workload's key, or a node's name) and then of age.
type taskIndex struct{ tree btree.BTreeG[taskItem] }

type taskItem struct {
	owner string
	id    uint64
	task  *Task
}

func newTaskIndex() taskIndex {
	less := func(a, b taskItem) bool {
		if a.owner == b.owner {
			return a.id < b.id
		}
		return a.owner < b.owner
	}
	return taskIndex{*btree.NewBTreeGOptions(less, btree.Options{Degree: treeDegree, NoLocks: true})}
}

func (x taskIndex) fork() taskIndex { return taskIndex{*x.tree.Copy()} }

func (x *taskIndex) get(owner string, id uint64) *Task {
	item, _ := x.tree.Get(taskItem{owner: owner, id: id})
	return item.task
}

func (x *taskIndex) set(owner string, t *Task)    { x.tree.Set(taskItem{owner, t.ID, t}) }
func (x *taskIndex) delete(owner string, t *Task) { x.tree.Delete(taskItem{owner: owner, id: t.ID}) }

func (x *taskIndex) of(owner string) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		x.tree.Ascend(taskItem{owner: owner}, func(item taskItem) bool { return item.owner == owner && yield(item.task) })
	}
}

// scan yields the tasks whose owners have the prefix, and that come after the given owner and id.
func (x *taskIndex) scan(prefix, afterOwner string, afterID uint64) iter.Seq[*Task] {
	from := taskItem{owner: prefix}
	if afterOwner >= prefix {
		from = taskItem{owner: afterOwner, id: afterID + 1}
	}
	return func(yield func(*Task) bool) {
		x.tree.Ascend(from, func(item taskItem) bool { return strings.HasPrefix(item.owner, prefix) && yield(item.task) })
	}
}
