package planner

import (
	"cmp"
	"maps"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// Observe takes in every change since Revision, and notes which workloads they could concern.
func (p *Planner) Observe(batch fsm.Batch, now time.Time) {
	p.view, p.now = batch.View, now
	revoked, roomier, nodesChanged := false, false, false
	for _, change := range batch.Changes {
		switch record := change.Latest().(type) {
		case *fsm.Task:
			p.observeTask(sides[*fsm.Task](change))
			p.unsettled.observe(change, record)
			roomier = roomier || !record.Live()
		case *fsm.Workload:
			p.observeWorkload(sides[*fsm.Workload](change))
		case *fsm.Node:
			nodesChanged = p.observeNode(sides[*fsm.Node](change)) || nodesChanged
		case *fsm.Commit:
			p.observeCommit(sides[*fsm.Commit](change))
		case *fsm.Secret:
			delete(p.secretKeys.known, record.Key())
			p.touchAll(p.dependents[prerequisite{api.KindSecret, record.Key()}])
			p.forgiveUsersOf(record)
		case *fsm.Revocation:
			revoked = revoked || record.Spec.Type != api.RevokeUser && record.Spec.Type != api.RevokeToken
		}
	}
	if len(batch.Changes) > 0 {
		p.retryWaitingCommits(nodesChanged)
	}
	if roomier || nodesChanged || revoked {
		p.touchAll(p.cramped)
	}
	if revoked {
		p.loadRevocations()
		p.touchAll(p.perNode)
		for t := range p.view.Tasks() {
			if t.Template.Spec.Artifact != nil {
				p.dirty.add(t.Template.Key)
			}
		}
	}
}

func sides[T fsm.Record](change fsm.Change) (old, current T) {
	old, _ = change.Old.(T)
	current, _ = change.New.(T)
	return old, current
}

func (p *Planner) observeCommit(old, c *fsm.Commit) {
	p.commits.add(cmp.Or(c, old).Meta.Namespace)
	if old != nil && (c == nil || len(c.Quiesced) == 0) {
		for _, key := range old.Quiesced {
			p.dirty.add(key) // Apply let no handover release a task meanwhile
		}
	}
}

func (p *Planner) observeTask(old, t *fsm.Task) {
	if old == nil && t.Template.Unknown {
		p.engine.Add(t.Claim())
		p.dirty.add(t.Template.Key)
	}
	if old == nil {
		return // otherwise this planner made it, and the engine has held its claim since then
	}
	key := old.Template.Key
	ended := old.Live() && (t == nil || !t.Live())
	switch {
	case ended:
		p.engine.Remove(old.Claim())
		p.observeEnd(t)
		if p.drains[old.Node] != nil {
			p.touchAll(p.perNode)
		}
	case old.Live() && old.Template != t.Template:
		p.engine.Remove(old.Claim())
		p.engine.Add(t.Claim())
	}
	if old.Fenced && (t == nil || !t.Fenced) {
		delete(p.leases.lapses, old.ID)
	}
	if d := p.active[key]; ended || t == nil || t.Stop != old.Stop || t.Fenced != old.Fenced || t.Intake != old.Intake || d != nil && d.watching {
		p.dirty.add(key)
	}
}

func (p *Planner) observeWorkload(old, w *fsm.Workload) {
	p.observeHolds(old, w)
	if w == nil {
		delete(p.perNode, old.Key())
		delete(p.refusals, old.Key())
		p.dirty.add(old.Key())
		return
	}
	key := w.Key()
	if delete(p.perNode, key); w.Spec().Mode == api.ModePerNode {
		p.perNode[key] = struct{}{}
	}
	if old != nil && old.Template != w.Template {
		delete(p.refusals, key)
	}
	if old == nil || old.Edited != w.Edited || old.Run != w.Run || len(w.Sticky) < len(old.Sticky) || len(w.Cut) != len(old.Cut) {
		p.dirty.add(key)
	}
	if old == nil || satisfies(w) != satisfies(old) || w.Counts.Failed != old.Counts.Failed {
		p.touchAll(p.dependents[prerequisite{api.KindWorkload, key}])
	}
}

// observeNode reports whether the engine has news of the node.
func (p *Planner) observeNode(old, n *fsm.Node) bool {
	p.losses.observe(old, n, p.view, p.now)
	p.observeDrain(old, n)
	if n == nil {
		p.engine.RemoveNode(old.Key())
		delete(p.vitals, old.Key())
		delete(p.unsettled, old.Key())
		delete(p.leases.renewed, old.Key())
		p.touchAll(p.perNode)
		return false
	}
	if old != nil && old.Liveness == n.Liveness && old.Edited == n.Edited && old.Facts == n.Facts && old.Draining() == n.Draining() {
		return false // only a drain's progress, or a condition
	}
	p.engine.SetNode(n.Node())
	p.engine.SetVitals(n.Key(), p.vitals[n.Key()])
	p.touchAll(p.perNode)
	// Between alive and suspect, nothing changes for the tasks that are there.
	if old != nil && (old.Liveness == api.Dead || n.Liveness == api.Dead || old.Facts != n.Facts ||
		old.Draining() != n.Draining() || !maps.Equal(old.Meta.Labels, n.Meta.Labels)) {
		p.touchNode(n.Key())
	}
	return true
}

func (p *Planner) touchNode(name string) {
	for t := range p.view.TasksOn(name) {
		if t.Live() {
			p.dirty.add(t.Template.Key)
		}
	}
}

func (p *Planner) touchAll(workloads map[string]struct{}) {
	if len(workloads) == 0 {
		return
	}
	for _, key := range sortedKeys(workloads) {
		p.dirty.add(key)
	}
}
