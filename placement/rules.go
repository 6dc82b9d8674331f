package placement

import (
	"slices"
	"time"

	"berth.dev/berth/api"
)

// Slot is one index that needs a node.
type Slot struct {
	Index int32
	// Node, if set, is the only node that will do.
	Node string
	// Prefer is where the index ran before.
	Prefer string
	// Replaces is the task that the new one replaces, while it still runs. It holds its room,
	// but is no neighbour of the new task, and does not count towards maxPerNode or spreading.
	Replaces *Claim
}

// Demand is the slots that one workload needs filled.
type Demand struct {
	// Key identifies the demand in the queue.
	Key     string
	Request *Request
	// Since orders demands of equal priority.
	Since time.Time
	Slots []Slot
	// Avoid names nodes that are never chosen.
	Avoid []string
	// Draining says that they are avoided for a drain that is only being previewed, and not for having refused the work.
	Draining bool
}

// judge applies one demand's rules to nodes.
type judge struct {
	*Engine
	*Request
	now      time.Time
	avoid    map[string]bool
	draining bool
	selected *selection
	barred   failures // failWorkloadRevoked, or nothing
	// yields is set if the demand is behind the one for which room is kept.
	yields bool
}

func (e *Engine) judge(d *Demand, now time.Time) judge {
	r := d.Request
	j := judge{Engine: e, Request: r, now: now, selected: e.index.selection(r.selector), barred: e.barred(r)}
	j.yields = e.hold != nil && e.hold.turn.before(turnOf(d)) && e.hold.turn.key != d.Key
	if len(d.Avoid) > 0 {
		j.avoid, j.draining = map[string]bool{}, d.Draining
		for _, name := range d.Avoid {
			j.avoid[name] = true
		}
	}
	return j
}

func (e *Engine) barred(r *Request) failures {
	return failWorkloadRevoked.when(slices.ContainsFunc(r.revocable, func(ref api.RevocationSpec) bool { return e.revoked[ref] }))
}

// takes reports whether a node may be chosen now. Replaced is the slot's old task if it is on this node.
func (j *judge) takes(n *node, replaced *tenant) bool {
	return j.failures(n, replaced, current) == 0 && !j.passesOver(n)
}

// passesOver reports a reason against a node that is none of the constraints.
func (j *judge) passesOver(n *node) bool {
	return j.avoid[n.name] || j.yields && !j.hold.spares(n, j.Request)
}

// failures evaluates every constraint.
func (j *judge) failures(n *node, replaced *tenant, at horizon) failures {
	r, o := j.Request, n.occupancy(at)
	failed := n.closed() | failFactsExpired.when(n.expired(j.now)) | j.barred | r.unsuited(n) | failSelector.when(!j.selected.matches(n))
	if len(r.rules.Labels)+len(r.rules.Excludes) > 0 {
		failed |= failCoResidency.when(r.clash(o, replaced.alone()) != "")
	}
	if limit := r.rules.MaxPerNode; limit > 0 && (at == current || !r.batch) {
		failed |= failMaxPerNode.when(j.own(n, replaced) >= int(limit))
	}
	room := j.index.free[n.row].amounts
	if at == eventual {
		room = n.free(at)
	}
	for d, free := range room {
		failed |= (failCPU << d).when(r.amounts[d] > max(0, free))
	}
	if r.gpu.count > 0 {
		failed |= failGPU.when(takers(n.freeGPUs(at), &r.gpu) < r.gpu.count)
	}
	if len(r.ports) > 0 {
		failed |= failPorts.when(r.takenPort(n, &o.Usage).number != 0 || n.host == nil || !n.host.hasPorts(r))
	}
	if r.jobSocket || len(r.devices) > 0 {
		failed |= failCapabilities.when(!n.room.devicesFit(&o.Usage, r))
	}
	return failed
}

// alone is a list of t, or empty if t is nil.
func (t *tenant) alone() []tenant {
	if t == nil {
		return nil
	}
	return []tenant{*t}
}

// own counts the workload's indexes on a node.
func (j *judge) own(n *node, replaced *tenant) int {
	count := j.workloads[j.workload][n].indexes
	if replaced != nil {
		count--
	}
	return count
}

// replaced finds the task that a slot replaces, and its node, if the engine has it.
func (j *judge) replaced(slot *Slot) (*node, *tenant) {
	c := slot.Replaces
	if c == nil || c.Request.workload != j.workload {
		return nil, nil
	}
	n := j.nodes[c.Node]
	own := j.workloads[j.workload][n]
	if i := own.find(c); i >= 0 {
		return n, new(own.tenants[i])
	}
	return nil, nil
}

// unsuited evaluates the constraints that read only what the node is.
func (r *Request) unsuited(n *node) failures {
	failed := failNodeRevoked.when(n.revoked) | failTrust.when(n.trustRank < r.trustRank)
	if want := r.rules.Performance; want != nil {
		value, measured := n.room.measured[want.Capability]
		failed |= failPerformance.when(!measured || value < want.Min)
	}
	return failed
}

// clash is a label over which r cannot join the occupants, the absent ones aside, or "".
func (r *Request) clash(o *occupancy, absent []tenant) string {
	present := func(label string, count int64, of func(*api.Placement) []string) bool {
		for i := 0; i < len(absent) && count > 0; i++ {
			for _, theirs := range of(&absent[i].request.rules) {
				if theirs == label {
					count--
				}
			}
		}
		return count > 0
	}
	for _, label := range r.rules.Excludes {
		if present(label, o.labels[label], func(p *api.Placement) []string { return p.Labels }) {
			return label
		}
	}
	for _, label := range r.rules.Labels {
		if present(label, o.excludes[label], func(p *api.Placement) []string { return p.Excludes }) {
			return label
		}
	}
	return ""
}

// takenPort is the first fixed port that is not free. Its number is 0 if all are.
func (r *Request) takenPort(n *node, u *Usage) port {
	for _, p := range r.ports {
		if p.number != 0 && (n.room.portTaken(u, p.port) || n.heldNextDoor(p.port)) {
			return p.port
		}
	}
	return port{}
}

func (e *Engine) lastingFailures(r *Request, n *node) failures {
	return r.unsuited(n) | e.barred(r) | failSelector.when(!e.index.selection(r.selector).matches(n))
}

// Suits reports whether a node meets the lasting rules: revocations, trust, selector and
// performance. It ignores liveness, cordons and free room.
func (e *Engine) Suits(r *Request, node string) bool {
	n := e.nodes[node]
	return n != nil && n.known && e.lastingFailures(r, n) == 0
}

// Violation is the first rule that a placed claim breaks now, or "" if it may stay. Where a
// workload's own tasks crowd each other, only the highest indexes are in violation.
func (e *Engine) Violation(c Claim) Constraint {
	n, r := e.nodes[c.Node], c.Request
	if n == nil || !n.known {
		return ""
	}
	failed := e.lastingFailures(r, n)
	own := e.workloads[r.workload][n]
	earlier, _ := own.from(c.Index)
	failed |= failCoResidency.when(r.clash(&n.all, own.tenants[earlier:]) != "")
	if limit := int(r.rules.MaxPerNode); limit > 0 && own.indexes > limit {
		for i := 0; i < earlier && limit > 0; i++ {
			if i == 0 || own.tenants[i].index != own.tenants[i-1].index {
				limit--
			}
		}
		failed |= failMaxPerNode.when(limit == 0)
	}
	if b := c.Binding; b != nil {
		for _, index := range b.GPUs {
			g := n.room.gpu(index)
			failed |= failGPU.when(g == nil || !r.gpu.accepts(g.model))
		}
		for _, bound := range b.Devices {
			d := n.room.device(bound)
			failed |= failCapabilities.when(d == nil || d.units < int64(bound.Count))
		}
	}
	return failed.first()
}
