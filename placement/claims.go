package placement

import (
	"cmp"
	"maps"
	"slices"

	"berth.dev/berth/api"
)

// Claim is one task's hold on a node.
type Claim struct {
	Node    string
	Request *Request
	Index   int32
	// Binding is nil when the task has no GPU, port or device.
	Binding *api.Binding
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
