package fsm

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"berth.dev/berth/placement"
)

// idsDegree lets most owners' ids fit one node of a tree. That is cheap to copy, since it has no pointers.
const idsDegree = 64

// taskTable holds every task. Its indexes have ids alone, so that a change of a task's state writes one tree, near its end.
type taskTable struct {
	byID               btree.Map[uint64, *Task]
	byWorkload, byNode taskIndex
}

// taskIndex groups tasks by an owner: a workload's key, or a node's name.
type taskIndex struct {
	groups table[*taskGroup]
	// writer tells this fork from every other.
	writer *byte
}

// taskGroup is never empty.
type taskGroup struct {
	ids btree.Map[uint64, struct{}]
	// usage is the sum of the live tasks' claims, in a node's group.
	usage *placement.Usage
	// writer is the one fork that may change it in place.
	writer *byte
}

func (t taskTable) fork() taskTable {
	writer := new(byte)
	return taskTable{forkTree(t.byID, treeDegree), taskIndex{t.byWorkload.groups.fork(), writer}, taskIndex{t.byNode.groups.fork(), writer}}
}

func (t *taskTable) get(id uint64) *Task {
	task, _ := t.byID.Get(id)
	return task
}

// getOf returns nil unless the task is that workload's.
func (t *taskTable) getOf(workload string, id uint64) *Task {
	if task := t.get(id); task != nil && task.Template.Key == workload {
		return task
	}
	return nil
}

// usage returns nil for a node with no tasks.
func (t *taskTable) usage(node string) *placement.Usage {
	if group := t.byNode.groups.get(node); group != nil {
		return group.usage
	}
	return nil
}

// change adds a task (old is nil), replaces it, or removes it (next is nil). A task keeps its id, its workload and its node.
func (t *taskTable) change(old, next *Task) {
	switch wasLive, isLive := old != nil && old.Live(), next != nil && next.Live(); {
	case isLive && !wasLive:
		t.byNode.edit(next.Node).claims().Add(next.Template.Request, next.Binding)
	case wasLive && !isLive:
		t.byNode.edit(old.Node).claims().Remove(old.Template.Request, old.Binding)
	}
	if next == nil {
		t.byID.Delete(old.ID)
		t.byWorkload.remove(old.Template.Key, old.ID)
		t.byNode.remove(old.Node, old.ID)
		return
	}
	if t.byID.Set(next.ID, next); old == nil {
		t.byWorkload.edit(next.Template.Key).ids.Set(next.ID, struct{}{})
		t.byNode.edit(next.Node).ids.Set(next.ID, struct{}{})
	}
}

// edit returns a group that this fork may change.
func (x *taskIndex) edit(owner string) *taskGroup {
	group := x.groups.get(owner)
	if group != nil && group.writer == x.writer {
		return group
	}
	own := &taskGroup{writer: x.writer}
	if group != nil {
		if own.ids = group.ids; group.usage != nil {
			own.usage = group.usage.Clone()
		}
	}
	own.ids = forkTree(own.ids, idsDegree)
	x.groups.set(owner, own)
	return own
}

func (x *taskIndex) remove(owner string, id uint64) {
	ids := &x.edit(owner).ids
	if ids.Delete(id); ids.Len() == 0 {
		x.groups.delete(owner)
	}
}

func (g *taskGroup) claims() *placement.Usage {
	if g.usage == nil {
		g.usage = new(placement.Usage)
	}
	return g.usage
}

// members yields a group's tasks from an id on, oldest first, and reports whether yield wants more.
func (t *taskTable) members(group *taskGroup, from uint64, yield func(*Task) bool) bool {
	more := true
	if group != nil {
		group.ids.Ascend(from, func(id uint64, _ struct{}) bool {
			more = yield(t.get(id))
			return more
		})
	}
	return more
}

func (t *taskTable) of(workload string) iter.Seq[*Task] {
	return func(yield func(*Task) bool) { t.members(t.byWorkload.groups.get(workload), 0, yield) }
}

func (t *taskTable) on(node string) iter.Seq[*Task] {
	return func(yield func(*Task) bool) { t.members(t.byNode.groups.get(node), 0, yield) }
}

// scan yields, by workload and then by age, the tasks whose workloads' keys have the prefix, and that come after the given key and id.
func (t *taskTable) scan(prefix, afterWorkload string, afterID uint64) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		if strings.HasPrefix(afterWorkload, prefix) && !t.members(t.byWorkload.groups.get(afterWorkload), afterID+1, yield) {
			return
		}
		t.byWorkload.groups.scan(prefix, afterWorkload)(func(_ string, group *taskGroup) bool { return t.members(group, 0, yield) })
	}
}
