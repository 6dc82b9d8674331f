package placement

import (
	"maps"
	"strings"
	"time"

	"berth.dev/berth/api"
)

// Engine holds a cluster's nodes, claims and waiting work. It is not safe for concurrent use.
type Engine struct {
	nodes     map[string]*node
	index     index
	hosts     map[string]*host
	workloads map[workloadID]tenancy
	revoked   map[api.RevocationSpec]bool
	mix       mix
	queue     queue
	hold      *hold

	batchTasks int
	// now is the time of the last Schedule. It tells whether new facts revive a node.
	now time.Time

	// undo has the changes made since the outermost of the open trials began.
	undo   []change
	trials int
}

// NewEngine returns an engine with no nodes.
func NewEngine() *Engine {
	return &Engine{
		nodes:     map[string]*node{},
		hosts:     map[string]*host{},
		workloads: map[workloadID]tenancy{},
		queue:     newQueue(),
	}
}

// Vitals is what changes about a node from one heartbeat to the next.
type Vitals struct {
	// Load is from 0 to 1. Unknown counts as full.
	Load *float64
	// FreeMemory is what the machine reports as available, if it does.
	FreeMemory *int64
	// PendingMemory is the claims that FreeMemory does not reflect yet. Later claims add to it.
	PendingMemory int64
	// FactsExpireAt is zero for facts that never expire.
	FactsExpireAt time.Time
}

func vitalsOf(status *api.NodeStatus) Vitals {
	v := Vitals{Load: status.Load}
	if status.FreeMemory != "" {
		v.FreeMemory = new(status.FreeMemory.Value())
	}
	if status.FactsExpireAt != nil {
		v.FactsExpireAt = status.FactsExpireAt.Time
	}
	return v
}

// SetNode adds or replaces a node, and keeps its claims. The object must not change afterwards.
func (e *Engine) SetNode(object *api.Node) {
	n := e.node(object.Name)
	e.leaveHost(n)
	if !n.known || !maps.Equal(n.labels, object.Labels) {
		n.labels = object.Labels
		e.index.relabel(n)
	}
	n.known, n.revoked = true, e.revoked[api.RevocationSpec{Type: api.RevokeNode, Value: n.name}]
	n.liveness, n.unschedulable, n.trust = object.Status.Liveness, object.Spec.Unschedulable, object.Spec.Trust
	n.alive, n.trustRank = n.liveness == api.Alive, n.trust.Rank()
	n.setVitals(vitalsOf(&object.Status))
	e.setRoom(n, NewRoom(&object.Status.Inventory, object.Spec.Cap()))
	e.joinHost(n, object.Status.Address)
	e.wake(n)
}

// RemoveNode forgets a node. Its claims stay until they are removed.
func (e *Engine) RemoveNode(name string) {
	n := e.nodes[name]
	if n == nil {
		return
	}
	e.leaveHost(n)
	n.known, n.labels = false, nil
	e.index.relabel(n)
	e.setRoom(n, &Room{})
	e.wake(n)
	e.forgetIfEmpty(n)
}

func (e *Engine) setRoom(n *node, room *Room) {
	if n.room != nil {
		e.mix.supply(n.room, -1)
	}
	e.mix.supply(room, 1)
	n.room = room
	n.recountGPUs()
	e.index.revise(n)
}

// node finds a node, or makes the blank one that holds claims until SetNode describes it.
func (e *Engine) node(name string) *node {
	n := e.nodes[name]
	if n == nil {
		n = &node{name: name, room: &Room{}}
		e.nodes[name] = n
		e.index.insert(n)
	}
	return n
}

func (e *Engine) forgetIfEmpty(n *node) {
	if !n.known && n.all.tasks == 0 && e.trials == 0 {
		delete(e.nodes, n.name)
		e.index.remove(n)
	}
}

// SetVitals replaces a node's vitals. It wakes only work that could fit now and did not before.
func (e *Engine) SetVitals(name string, v Vitals) {
	n := e.nodes[name]
	if n == nil || !n.known {
		return
	}
	expired, released := n.expired(e.now), n.releasedMemory
	before, eventually := n.free(current)[memory], n.free(eventual)[memory]
	n.setVitals(v)
	n.pendingMemory, n.releasedMemory = sum{}, 0
	n.pendingMemory.add(max(0, v.PendingMemory))
	n.reports++
	e.index.update(n)
	if expired && !n.expired(e.now) || e.hold.keeps(n) && (released > 0 || n.free(eventual)[memory] < eventually) {
		e.wake(n)
		return
	}
	e.wakeForMemory(n, before, n.free(current)[memory])
	e.wakeForMemory(n, eventually, n.free(eventual)[memory])
}

// SetRevocations replaces the set of revocations.
func (e *Engine) SetRevocations(all []api.RevocationSpec) {
	revoked := make(map[api.RevocationSpec]bool, len(all))
	for _, spec := range all {
		if spec.Type == api.RevokeArtifact {
			spec.Value = strings.ToLower(spec.Value)
		}
		revoked[spec] = true
	}
	if maps.Equal(revoked, e.revoked) {
		return
	}
	e.revoked = revoked
	for _, n := range e.index.nodes {
		if n != nil {
			n.revoked = revoked[api.RevocationSpec{Type: api.RevokeNode, Value: n.name}]
			e.index.update(n)
			e.wake(n)
		}
	}
}
