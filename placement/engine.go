package placement

import (
	"cmp"
	"maps"
	"slices"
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

// tenancy has one workload's tasks, by node.
type tenancy map[*node]residents

// residents are one workload's tasks on one node.
type residents struct {
	tenants []tenant // sorted by index
	// indexes counts a task and its replacement once.
	indexes int
}

type tenant struct {
	request *Request
	binding *api.Binding
	index   int32
	// report is the number of vitals that the node had sent when the task came.
	report uint32
}

// from is the position of the first tenant with this index or a higher one.
func (rs residents) from(index int32) (int, bool) {
	return slices.BinarySearchFunc(rs.tenants, index, func(t tenant, index int32) int { return cmp.Compare(t.index, index) })
}

// find is the position of the tenant with the claim's index that is most like the claim, or -1.
func (rs residents) find(c *Claim) int {
	best, bestScore := -1, -1
	for i, _ := rs.from(c.Index); i < len(rs.tenants) && rs.tenants[i].index == c.Index; i++ {
		score := 0
		if sameBinding(rs.tenants[i].binding, c.Binding) {
			score += 2
		}
		if rs.tenants[i].request == c.Request {
			score++
		}
		if score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

func sameBinding(a, b *api.Binding) bool {
	if a == b {
		return true
	}
	a, b = cmp.Or(a, &api.Binding{}), cmp.Or(b, &api.Binding{})
	return slices.Equal(a.GPUs, b.GPUs) && maps.Equal(a.Ports, b.Ports) &&
		slices.EqualFunc(a.Devices, b.Devices, func(x, y api.Device) bool {
			return x.Name == y.Name && x.Count == y.Count && maps.Equal(x.Attributes, y.Attributes)
		})
}

// Add records a live task. It never refuses one, and the node need not be known.
func (e *Engine) Add(c Claim) {
	n := e.node(c.Node)
	e.record(n, tenant{c.Request, c.Binding, c.Index, n.reports}, 1)
	e.learn(c.Request, 1)
}

// Remove undoes Add, or gives up a claim that the engine made. It reports whether it had the claim.
func (e *Engine) Remove(c Claim) bool {
	n := e.nodes[c.Node]
	own := e.workloads[c.Request.workload][n]
	i := own.find(&c)
	if i >= 0 {
		e.record(n, own.tenants[i], -1)
		e.wake(n)
		e.forgetIfEmpty(n)
	}
	return i >= 0
}

// change is one claim added or removed in a trial, and what it overwrote.
type change struct {
	node           *node
	tenant         tenant
	sign           int64
	pendingMemory  sum
	releasedMemory int64
	reportedMemory int64
	slack          slack
}

// record adds (sign 1) or removes (sign -1) a claim.
func (e *Engine) record(n *node, t tenant, sign int64) {
	if e.trials > 0 {
		e.undo = append(e.undo, change{n, t, sign, n.pendingMemory, n.releasedMemory, n.reportedMemory, n.slack})
	}
	claimed := t.request.amounts[memory]
	switch {
	case sign > 0 || t.report == n.reports:
		n.pendingMemory.add(sign * claimed)
	case e.trials > 0: // the caller asks how things would be once the task has gone
		n.reportedMemory = min(maxAmount, n.reportedMemory+claimed)
	case t.request.batch:
		n.releasedMemory = min(maxAmount, n.releasedMemory+claimed)
	}
	if sign > 0 && e.hold.keeps(n) {
		n.slack.take(t.request)
		if !t.request.batch {
			e.wake(n) // the waiting work may never fit here now
		}
	}
	e.apply(n, t, sign)
}

// apply updates the books that follow from the set of claims alone.
func (e *Engine) apply(n *node, t tenant, sign int64) {
	r := t.request
	e.register(n, t, sign)
	n.all.change(r, t.binding, sign)
	if r.batch {
		e.batchTasks += int(sign)
	} else {
		n.lasting.change(r, t.binding, sign)
	}
	if n.host != nil {
		for _, p := range r.ports {
			e.changeHostPort(n, p.boundIn(t.binding), sign)
		}
	}
	if t.binding != nil && len(t.binding.GPUs) > 0 {
		n.recountGPUs()
	}
	e.index.revise(n)
}

func (e *Engine) register(n *node, t tenant, sign int64) {
	id := t.request.workload
	tasks := e.workloads[id]
	if tasks == nil {
		tasks = tenancy{}
		e.workloads[id] = tasks
	}
	own := tasks[n]
	i, twin := own.from(t.index)
	if sign > 0 {
		own.tenants = slices.Insert(own.tenants, i, t)
	} else {
		i += slices.Index(own.tenants[i:], t)
		own.tenants = slices.Delete(own.tenants, i, i+1)
		_, twin = own.from(t.index)
	}
	if !twin {
		own.indexes += int(sign)
	}
	if len(own.tenants) > 0 {
		tasks[n] = own
	} else if delete(tasks, n); len(tasks) == 0 {
		delete(e.workloads, id)
	}
}

// Trial runs try, then undoes its calls of Add, Remove and Place. They wake no waiting work, and
// the GPU policy learns nothing from them. Nothing else may change the engine inside a trial.
func (e *Engine) Trial(try func()) {
	e.tentatively(func() bool { try(); return false })
}

// tentatively keeps what try changed only if it returns true.
func (e *Engine) tentatively(try func() (keep bool)) {
	mark := len(e.undo)
	e.trials++
	keep := try()
	if !keep { // still inside the trial, so that the undoing wakes nothing
		for _, c := range slices.Backward(e.undo[mark:]) {
			n := c.node
			n.pendingMemory, n.releasedMemory, n.reportedMemory, n.slack = c.pendingMemory, c.releasedMemory, c.reportedMemory, c.slack
			e.apply(n, c.tenant, -c.sign)
		}
	}
	if e.trials--; e.trials > 0 {
		if !keep {
			e.undo = e.undo[:mark]
		}
		return
	}
	for _, c := range e.undo {
		if e.nodes[c.node.name] == c.node {
			e.forgetIfEmpty(c.node)
		}
	}
	e.undo = nil
}

// learn tells the GPU policy of tasks that were asked for.
func (e *Engine) learn(r *Request, tasks int) {
	if e.trials == 0 && tasks > 0 {
		e.mix.observe(r, tasks)
	}
}
