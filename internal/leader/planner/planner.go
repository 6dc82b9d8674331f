// Package planner decides which tasks to start and stop: replicas, rollouts, drains,
// gangs, schedules, lost nodes and Commits.
//
// It does no I/O and reads no clock. The leader feeds it the state's changes, and
// proposes the plans that it returns, one at a time.
package planner

import (
	"maps"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// roundSize bounds the starts, and the workloads, of one Plan. It keeps an entry
// near the size that Raft suggests, and lets small work pass a large one.
const roundSize = 4096

// reviewSize is how many tasks of workloads that seem at rest a new planner looks at in one round, so that new work does not wait for all.
const reviewSize = 20_000

// Planner is the leader's working memory. All of it can be rebuilt from a view.
// It is not safe for concurrent use.
type Planner struct {
	view   *fsm.View
	now    time.Time
	engine *placement.Engine

	dirty      queue // workloads to decide again
	unreviewed queue // workloads that were ready when the planner was made, and have yet to be decided once
	open       queue // decided, and waiting to hear which slots fit
	commits    queue // namespaces whose next Commit may need a decision
	// turns has, by namespace, the Commit that holds its catalog, and deadlines the time at which it runs out.
	turns     map[string]*turn
	deadlines timers
	holds     holds
	leases    leases
	// active has the last decision on each workload that is not at rest.
	active map[string]*decision
	timers timers
	// dependents has the workloads that wait for another object to change.
	dependents map[prerequisite]map[string]struct{}
	secretKeys secretKeys
	perNode    map[string]struct{}
	// cramped has the workloads whose old tasks would stop if their new ones then fitted.
	// They have no demand in the engine, so it cannot say when room appears.
	cramped   map[string]struct{}
	refusals  map[string]*refusals
	losses    losses
	drains    map[string]*drain
	vitals    map[string]placement.Vitals
	unsettled unsettled
	// explained counts the present round's explanations.
	explained int
	// inFlight is the last Plan, and the request that each of its workloads' claims was made with.
	inFlight *fsm.Plan
	requests []*placement.Request
}

// New returns a planner that has seen everything in the view, and will look at every workload once.
func New(view *fsm.View, now time.Time) *Planner {
	p := &Planner{
		view: view, now: now, engine: placement.NewEngine(), active: map[string]*decision{}, timers: newTimers(),
		dependents: map[prerequisite]map[string]struct{}{}, perNode: map[string]struct{}{}, refusals: map[string]*refusals{},
		cramped: map[string]struct{}{}, losses: newLosses(), drains: map[string]*drain{}, vitals: map[string]placement.Vitals{},
		turns: map[string]*turn{}, deadlines: newTimers(), holds: holds{}, leases: newLeases(now), unsettled: unsettled{},
	}
	for n := range fsm.All[*fsm.Node](view, "") {
		p.observeNode(nil, n)
	}
	p.loadRevocations()
	for w := range fsm.All[*fsm.Workload](view, "") {
		p.observeWorkload(nil, w)
	}
	var last *fsm.Template
	for t := range view.Tasks() {
		if t.Live() {
			p.engine.Add(t.Claim())
		}
		if t.MayRun() && t.Template != last {
			last = t.Template
			p.dirty.add(last.Key)
		}
	}
	for _, key := range p.dirty.take(p.dirty.len()) {
		if w := view.Workload(key); w != nil && w.Ready() && len(w.Holds) == 0 {
			p.unreviewed.add(key)
		} else {
			p.dirty.add(key)
		}
	}
	for namespace := range fsm.All[*fsm.Namespace](view, "") {
		p.commits.add(namespace.Key())
	}
	return p
}

func (p *Planner) reviewSome() {
	for size := 0; size < reviewSize && p.dirty.len() < roundSize && p.unreviewed.len() > 0; size++ {
		key := p.unreviewed.take(1)[0]
		p.dirty.add(key)
		if w := p.view.Workload(key); w != nil {
			size += int(w.Desired())
		}
	}
}

// Revision is that of the last change observed.
func (p *Planner) Revision() uint64 { return p.view.Revision() }

// Busy reports whether Plan has work to do now.
func (p *Planner) Busy() bool {
	return p.dirty.len()+p.unreviewed.len()+p.open.len()+p.commits.len() > 0 || p.engine.Pending()
}

// Waiting reports whether some workload is not at rest, so that new vitals could matter.
func (p *Planner) Waiting() bool { return len(p.active) > 0 }

// Wake is when Plan must next be called even if nothing changes, or zero.
func (p *Planner) Wake() time.Time {
	wake := earliest(earliest(p.timers.next(), p.deadlines.next()), p.losses.wake())
	for _, d := range p.drains {
		if !d.overdue {
			wake = earliest(wake, d.deadline)
		}
	}
	return wake
}

// Plan returns the next decisions, or nil. The caller applies them, calls Applied,
// and lets the planner observe the result before it asks again.
func (p *Planner) Plan(now time.Time) *fsm.Plan {
	p.now = now
	for _, key := range p.timers.due(now) {
		p.dirty.add(key)
	}
	for _, node := range p.losses.release(now) {
		p.touchNode(node)
	}
	p.checkDeadlines()
	p.reviewSome()

	// Commits come first, while the engine has no claim that the view lacks.
	round := round{plans: map[string]int{}, Decisions: p.judgeCommits()}
	for _, key := range p.dirty.take(roundSize) {
		if round.starts < roundSize {
			p.reconsider(key, &round)
		} else {
			p.dirty.add(key)
		}
	}
	// A workload that is still dirty may have an outdated demand in the engine, but Apply declines what comes of it.
	for _, outcome := range p.engine.Schedule(now, roundSize) {
		p.takeOutcome(outcome, &round)
	}
	if !p.engine.Pending() {
		p.explained = 0
		for _, key := range p.open.take(roundSize) {
			if p.explained < explainsPerRound {
				p.conclude(key, &round)
			} else {
				p.open.add(key)
			}
		}
	}
	round.Drains = p.drainProgress()
	if len(round.Workloads)+len(round.Drains)+len(round.Decisions) == 0 {
		return nil
	}
	p.inFlight, p.requests = &round.Plan, round.requests
	return p.inFlight
}

// Applied gives up the claims of the starts that Apply declined.
func (p *Planner) Applied(declined []fsm.Declined) {
	// The pause keeps a disagreement with Apply from filling the log.
	const pause = 20 * time.Millisecond
	for _, d := range declined {
		plan := &p.inFlight.Workloads[d.Workload]
		start := plan.Starts[d.Start]
		p.engine.Remove(placement.Claim{Node: start.Node, Request: p.requests[d.Workload], Index: start.Index, Binding: start.Binding})
		p.restoreHold(plan.Key, start.Index)
		p.timers.set(plan.Key, p.now.Add(pause))
	}
	for _, decision := range p.inFlight.Decisions {
		p.commits.add(decision.Namespace) // Apply declines an admission in silence
	}
	p.inFlight, p.requests = nil, nil
}

// reconsider decides on a workload afresh, and queues its slots.
func (p *Planner) reconsider(key string, r *round) {
	d := p.decide(key)
	if last := p.active[key]; last != nil {
		d.shortfall, d.explainedAt = last.shortfall, last.explainedAt
		p.forgetDependencies(last)
	}
	p.active[key] = d
	delete(p.cramped, key)
	p.noteDependencies(d)
	p.timers.set(key, d.wake)
	if claims := p.claimHolds(d); len(claims) > 0 || len(d.slots) == 0 {
		p.engine.Withdraw(key) // any other slots are asked for when it is decided again
		r.start(d, claims)
	} else {
		p.engine.Want(p.demand(d, d.slots))
	}
	r.flush(d)
	p.open.add(key)
}

func (p *Planner) takeOutcome(outcome placement.Outcome, r *round) {
	if len(outcome.Placed) > 0 {
		r.start(p.active[outcome.Key], outcome.Placed)
		p.open.add(outcome.Key)
	}
}

// conclude finishes a decision, once the engine has placed all of its slots that fit.
func (p *Planner) conclude(key string, r *round) {
	d := p.active[key]
	if d == nil || p.dirty.has(key) {
		return
	}
	if d.placed > 0 && (d.placed < len(d.slots) || d.watching || d.verdict.Waiting != "" || d.placed < len(d.workload.Holds)) {
		p.dirty.add(key) // look again, with the new tasks in view
		return
	}
	if d.workload != nil {
		if d.placed == 0 {
			p.makeRoom(d)
		}
		p.timers.set(key, d.wake)
		p.resumeUnclaimed(d)
		p.setVerdict(d)
		r.flush(d)
	}
	if !d.watching && d.placed == len(d.slots) && len(d.needs) == 0 {
		delete(p.active, key)
		if d.workload != nil && len(d.workload.Holds) > d.placed {
			r.planFor(d).DropHolds = true
		}
	}
}

// round is a Plan that is being made.
type round struct {
	fsm.Plan
	plans    map[string]int // position in Workloads, by key
	requests []*placement.Request
	starts   int
}

func (r *round) start(d *decision, claims []placement.Claim) {
	for _, claim := range claims {
		plan := r.planFor(d)
		plan.Starts = append(plan.Starts, fsm.Start{Index: claim.Index, Node: claim.Node, Binding: claim.Binding, PriorAttempts: d.priorAttempts})
	}
	d.placed, r.starts = d.placed+len(claims), r.starts+len(claims)
}

func (r *round) planFor(d *decision) *fsm.WorkloadPlan {
	at, found := r.plans[d.key]
	if !found {
		plan := fsm.WorkloadPlan{Key: d.key}
		var request *placement.Request
		if w := d.workload; w != nil {
			plan.UID, plan.Generation, request = w.Meta.UID, w.Meta.Generation, w.Template.Request
		}
		at = len(r.Workloads)
		r.plans[d.key], r.Workloads, r.requests = at, append(r.Workloads, plan), append(r.requests, request)
	}
	return &r.Workloads[at]
}

// flush moves what a decision has so far into the Plan.
func (r *round) flush(d *decision) {
	if len(d.stops)+len(d.forget)+len(d.quiesce)+len(d.open)+len(d.unfence) == 0 && d.run == nil && d.newVerdict == nil {
		return
	}
	plan := r.planFor(d)
	plan.Stops, plan.Forget = append(plan.Stops, d.stops...), append(plan.Forget, d.forget...)
	plan.Quiesce, plan.Open, plan.Unfence = append(plan.Quiesce, d.quiesce...), append(plan.Open, d.open...), append(plan.Unfence, d.unfence...)
	if d.run != nil {
		plan.Run = d.run
	}
	plan.Verdict = d.newVerdict
	d.orders = orders{}
}

// sortedKeys keeps map order out of decisions.
func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (p *Planner) loadRevocations() {
	var all []api.RevocationSpec
	for r := range fsm.All[*fsm.Revocation](p.view, "") {
		all = append(all, r.Spec)
	}
	p.engine.SetRevocations(all)
}
