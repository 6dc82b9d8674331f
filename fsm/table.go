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

// forkTree returns a tree that can be written without touching the given one. Copy writes to
// its receiver, so that is passed by value: other goroutines are reading the original.
func forkTree[K string | uint64, V any](tree btree.Map[K, V], degree int) btree.Map[K, V] {
	if tree.Len() == 0 {
		return *btree.NewMap[K, V](degree)
	}
	return *tree.Copy()
}

func (t table[V]) fork() table[V] { return table[V]{forkTree(t.tree, treeDegree)} }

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
