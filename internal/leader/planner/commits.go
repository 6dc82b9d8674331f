package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

const (
	// maxHolds bounds the tasks that one Commit holds room for. Any more are only checked to fit.
	maxHolds = 100_000
	// suspectPatience is how long a Commit waits for suspect nodes. Most are only reconnecting.
	suspectPatience = 5 * time.Second
)

// turn is the Commit that holds a namespace's catalog.
type turn struct {
	id   uint64
	name string
	// deadline is on this leader's monotonic clock, so a jump of the wall clock does not move it.
	deadline time.Time
	// waiting is set while a drain keeps it from being admitted.
	waiting bool
	// patientUntil ends its wait for suspect nodes, and is zero if it has not had to wait.
	patientUntil time.Time
	// From its admission it has room and a roster, and the workloads that it changes start no task.
	admission *fsm.Admission
	frozen    map[string]bool
}

func (p *Planner) judgeCommits() (decisions []fsm.Decision) {
	for _, namespace := range p.deadlines.due(p.now) {
		p.commits.add(namespace)
	}
	for _, namespace := range p.commits.take(roundSize) {
		c, t := p.view.NextCommit(namespace), p.turns[namespace]
		if t != nil && (c == nil || c.ID != t.id || !c.Admitted()) {
			p.thaw(namespace, t)
		}
		if c == nil {
			delete(p.turns, namespace)
			p.deadlines.set(namespace, time.Time{})
			continue
		}
		if t == nil || t.id != c.ID {
			left := c.Deadline - time.Duration(p.now.UnixNano()-c.Timeline[0].Time)
			t = &turn{id: c.ID, name: c.Meta.Name, deadline: p.now.Add(left)}
			p.turns[namespace] = t
		}
		p.deadlines.set(namespace, t.deadline)
		if d := p.judgeCommit(c, t); d.Admission != nil || d.Reason != "" || d.Message != "" && d.Message != c.Message {
			d.Namespace, d.Commit = namespace, c.ID
			decisions = append(decisions, d)
		}
	}
	return decisions
}

func (p *Planner) judgeCommit(c *fsm.Commit, t *turn) fsm.Decision {
	if !p.now.Before(t.deadline) {
		message := fmt.Sprintf("it was not committed within %s", c.Deadline)
		if c.Message != "" {
			message += ": it was " + c.Message
		}
		return fsm.Decision{Reason: api.AbortDeadline, Message: message}
	}
	if t.admission != nil {
		return fsm.Decision{}
	}
	moving := p.drainMove(c)
	if t.waiting = moving != nil; t.waiting {
		return fsm.Decision{Message: fmt.Sprintf("waiting for the drain of %s to move task %s", moving.Node, moving.Name())}
	}
	targets, err := p.view.Targets(c)
	if err != nil {
		return fsm.Decision{Reason: api.AbortRefused, Message: err.Error()}
	}
	if c.Admitted() { // before this planner was made
		p.freeze(t, targets, &fsm.Admission{Roster: c.Roster, Holds: c.Holds})
		return fsm.Decision{}
	}
	outlines, reason, message := p.outlineCommit(targets, nil)
	admission := p.admission(outlines)
	if p.hangsOnSuspects(reason, admission.Roster) {
		if t.patientUntil = cmp.Or(t.patientUntil, p.now.Add(suspectPatience)); p.now.Before(t.patientUntil) {
			p.deadlines.set(c.Meta.Namespace, earliest(t.deadline, t.patientUntil))
			return fsm.Decision{Message: "waiting for suspect nodes to reconnect"}
		}
	}
	if reason != "" {
		return fsm.Decision{Reason: reason, Message: message}
	}
	p.freeze(t, targets, admission)
	return fsm.Decision{Admission: t.admission}
}

// hangsOnSuspects reports whether the return of a suspect node could save a Commit from being aborted.
func (p *Planner) hangsOnSuspects(reason string, roster authority.Roster) bool {
	if reason != "" {
		return reason == api.AbortUnplaceable && p.losses.suspect > 0
	}
	return slices.ContainsFunc(roster, func(m authority.Member) bool { return p.view.Node(m.Node).Liveness == api.Suspect })
}

// drainMove returns a task of a workload that the Commit changes, if a drain is now replacing it.
// A move whose new task fails does not count, as the Commit may be the cure.
func (p *Planner) drainMove(c *fsm.Commit) *fsm.Task {
	if len(p.drains) == 0 || c.Admitted() {
		return nil
	}
	for _, change := range c.Changes {
		drained := map[int32]*fsm.Task{}
		for t := range p.view.TasksOf(c.Meta.Namespace, change.Workload) {
			switch old := drained[t.Index]; {
			case !t.Live() || t.Stop != "":
			case old != nil && !failing(t):
				return old
			case p.drains[t.Node] != nil:
				drained[t.Index] = t
			}
		}
	}
	return nil
}

func (p *Planner) retryWaitingCommits(nodesChanged bool) {
	for _, namespace := range sortedKeys(p.turns) {
		if t := p.turns[namespace]; t.waiting || nodesChanged && t.admission == nil {
			p.commits.add(namespace)
		}
	}
}

// outlineCommit finds room for what a Commit changes, or says why it must be aborted.
func (p *Planner) outlineCommit(targets []fsm.Target, newSecrets []string) (outlines []*outline, reason, message string) {
	specs, needed := map[string]*fsm.Template{}, map[string]bool{}
	for _, target := range targets {
		specs[target.Named().Workload] = target.Template
	}
	var need func(spec *api.WorkloadSpec)
	need = func(spec *api.WorkloadSpec) {
		for _, name := range spec.After {
			if first := specs[name]; first != nil && !needed[name] {
				needed[name] = true
				need(first.Spec)
			}
		}
	}
	for _, target := range targets {
		if next := target.Template; next != nil && target.Changed() && next.Spec.Mode != api.ModeBatch {
			need(next.Spec)
		}
	}
	for _, target := range targets {
		if target.Changed() {
			o := p.outlineTarget(target, needed[target.Named().Workload])
			if outlines = append(outlines, o); reason == "" && len(o.moves) > 0 {
				reason, message = p.lacking(o, target, specs, newSecrets)
			}
		}
	}
	if failed := p.plotCommit(outlines); failed != nil && reason == "" {
		reason, message = api.AbortUnplaceable, fmt.Sprintf("workload %s does not fit: %s", failed.workload.Meta.Name, placement.Describe(failed.shortfall))
	}
	return outlines, reason, message
}

// lacking refuses a workload whose new tasks would wait for something that does not exist.
// A missing prerequisite is waited for, unless the cut would stop the old tasks meanwhile.
func (p *Planner) lacking(o *outline, target fsm.Target, planned map[string]*fsm.Template, newSecrets []string) (reason, message string) {
	w := o.workload
	lack := p.secretGate(w, newSecrets).message
	for _, name := range w.Spec().After {
		next, listed := planned[name]
		if next == nil && (listed || p.view.Workload(api.Key(w.Meta.Namespace, name)) == nil) && target.CutsOver() && target.Old != nil {
			lack = cmp.Or(lack, absentPrerequisite(name))
		}
	}
	if lack == "" {
		return "", ""
	}
	return api.AbortRefused, fmt.Sprintf("workload %s cannot start: %s", w.Meta.Name, lack)
}

// admission lists the room that the outlines have found, and the nodes of their tasks, old and new.
func (p *Planner) admission(outlines []*outline) *fsm.Admission {
	admission, nodes := new(fsm.Admission), map[string]bool{}
	for _, o := range outlines {
		for _, t := range o.ending {
			nodes[t.Node] = true
		}
		for _, m := range slices.Concat(o.moves, o.queued) {
			if m.old != nil {
				nodes[m.old.Node] = true
			}
			if m.to != nil && len(admission.Holds) < maxHolds {
				nodes[m.to.Node] = true
				admission.Holds = append(admission.Holds, fsm.Hold{Workload: o.workload.Meta.Name, Index: m.to.Index, Node: m.to.Node, Binding: m.to.Binding})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if n := p.view.Node(name); n.Liveness != api.Dead {
			admission.Roster = append(admission.Roster, authority.Member{Node: name, Boot: n.Boot})
		}
	}
	return admission
}

// freeze holds a Commit's room, and keeps the tasks of the workloads that it changes where the roster has them.
func (p *Planner) freeze(t *turn, targets []fsm.Target, admission *fsm.Admission) {
	t.admission, t.frozen = admission, map[string]bool{}
	templates := map[string]*fsm.Template{}
	for _, target := range targets {
		if named := target.Named(); target.Changed() {
			t.frozen[named.Key], templates[named.Workload] = true, named
			if p.active[named.Key] != nil {
				p.engine.Withdraw(named.Key)
				p.dirty.add(named.Key)
			}
		}
	}
	for _, hold := range admission.Holds {
		template := templates[hold.Workload]
		p.addHold(holdID{template.Key, hold.Index, true}, hold, template.Request)
	}
}

func (p *Planner) thaw(namespace string, t *turn) {
	if t.admission == nil {
		return
	}
	for _, hold := range t.admission.Holds {
		p.dropHold(holdID{api.Key(namespace, hold.Workload), hold.Index, true}, hold.Node)
	}
	for _, key := range sortedKeys(t.frozen) {
		if p.active[key] != nil {
			p.dirty.add(key)
		}
	}
	p.touchAll(p.cramped)
	t.admission, t.frozen = nil, nil
}

// commitOn names a Commit that has the node on its roster and has yet to be committed, or is empty.
func (p *Planner) commitOn(node string) string {
	for _, namespace := range sortedKeys(p.turns) {
		if t := p.turns[namespace]; t.admission != nil {
			if _, found := t.admission.Roster.Find(node); found {
				return t.name
			}
		}
	}
	return ""
}
