package fsm

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"berth.dev/berth/api"
)

// storedKinds is in the order of a snapshot.
var storedKinds = [...]api.Kind{
	api.KindNamespace, api.KindNode, api.KindRevocation, api.KindSecret, api.KindWorkload, api.KindCommit,
}

// View is the whole state at one moment.
type View struct {
	clusterID       string
	revision, index uint64
	epochs          epochs

	kinds       [len(storedKinds)]table[stored]
	tasks       taskTable
	catalogs    table[*catalog]
	links       table[*storedLink]
	baseline    table[[]byte] // each spec as it stood before the oldest kept link
	checkpoints table[*checkpoint]

	// Derived from the above, and left out of snapshots.
	revoked   table[int]     // how many Revocations name each type and value
	nodeNames table[string]  // by node id
	owned     table[address] // by owner: see ownedKeys
	spared    table[address] // those with no owner left, which a Commit keeps from being deleted
	bound     table[string]  // the workload of each sticky index, by node: see boundKey

	liveTasks, unknownTasks int
}

func (v View) fork() View {
	for i := range v.kinds {
		v.kinds[i] = v.kinds[i].fork()
	}
	v.catalogs, v.links, v.baseline = v.catalogs.fork(), v.links.fork(), v.baseline.fork()
	v.checkpoints, v.tasks, v.revoked = v.checkpoints.fork(), v.tasks.fork(), v.revoked.fork()
	v.nodeNames, v.owned, v.spared = v.nodeNames.fork(), v.owned.fork(), v.spared.fork()
	v.bound = v.bound.fork()
	return v
}

// objects is the table of a kind, and an empty one for a kind that is not stored.
func (v *View) objects(kind api.Kind) *table[stored] {
	if i := slices.Index(storedKinds[:], kind); i >= 0 {
		return &v.kinds[i]
	}
	return new(table[stored])
}

// ClusterID is empty before the Bootstrap command.
func (v *View) ClusterID() string { return v.clusterID }

// Revision counts the changes to objects so far.
func (v *View) Revision() uint64 { return v.revision }

// Index is that of the last entry applied.
func (v *View) Index() uint64 { return v.index }

// Get returns nil if there is no such object.
func (v *View) Get(kind api.Kind, namespace, name string) Record {
	if kind != api.KindTask {
		return v.objects(kind).get(api.Key(namespace, name))
	}
	if _, id, ok := api.ParseTaskName(name); ok {
		if t := v.tasks.get(id); t != nil && t.Template.Namespace == namespace && t.Name() == name {
			return t
		}
	}
	return nil
}

// List yields a kind's records in one namespace, or all if it is empty, that follow a Header.Cursor.
// They come in order of namespace and name; tasks in order of namespace, workload and age.
func (v *View) List(kind api.Kind, namespace, after string) iter.Seq[Record] {
	prefix := api.Key(namespace, "")
	return func(yield func(Record) bool) {
		if kind == api.KindTask {
			owner, idText, _ := strings.Cut(after, " ")
			id, _ := strconv.ParseUint(idText, 10, 64)
			v.tasks.scan(prefix, owner, id)(func(t *Task) bool { return yield(t) })
		} else {
			v.objects(kind).scan(prefix, after)(func(_ string, r stored) bool { return yield(r) })
		}
	}
}

// All yields the records of one type, in one namespace or all. T must not be *Task.
func All[T Record](v *View, namespace string) iter.Seq[T] {
	var zero T
	return func(yield func(T) bool) {
		v.objects(zero.Kind()).values(api.Key(namespace, ""))(func(r stored) bool { return yield(r.(T)) })
	}
}

// Lookup returns the record of one type with this key, or nil. T must not be *Task.
func Lookup[T Record](v *View, key string) T {
	var record T
	record, _ = v.objects(record.Kind()).get(key).(T)
	return record
}

// Workload returns the workload with this api.Key, or nil.
func (v *View) Workload(key string) *Workload { return Lookup[*Workload](v, key) }

// Node returns the node with this name, or nil.
func (v *View) Node(name string) *Node { return Lookup[*Node](v, name) }

// NodeCount includes the dead.
func (v *View) NodeCount() int { return v.objects(api.KindNode).tree.Len() }

// LiveTaskCount counts the tasks that have not finished.
func (v *View) LiveTaskCount() int { return v.liveTasks }

// Tasks yields every task, oldest first.
func (v *View) Tasks() iter.Seq[*Task] {
	return func(yield func(*Task) bool) { v.tasks.byID.Scan(func(_ uint64, t *Task) bool { return yield(t) }) }
}

// TasksOf yields a workload's tasks, oldest first. They can outlive it.
func (v *View) TasksOf(namespace, workload string) iter.Seq[*Task] {
	return v.tasks.of(api.Key(namespace, workload))
}

// TasksOn yields a node's tasks, oldest first.
func (v *View) TasksOn(node string) iter.Seq[*Task] { return v.tasks.on(node) }

// TaskOn returns one of a node's tasks, or nil.
func (v *View) TaskOn(node string, id uint64) *Task {
	if t := v.tasks.get(id); t != nil && t.Node == node {
		return t
	}
	return nil
}

// Summary counts the nodes, workloads and unfinished tasks.
func (v *View) Summary() api.ClusterStatus {
	status := api.ClusterStatus{
		ClusterID: v.clusterID, Nodes: map[api.Liveness]int{},
		Workloads: v.objects(api.KindWorkload).tree.Len(), Tasks: v.liveTasks,
	}
	for n := range All[*Node](v, "") {
		status.Nodes[n.Liveness]++
	}
	return status
}
