package planner

import (
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

const defaultCommitDeadline = 5 * time.Minute

// judgeCommit lets a Commit through if every Service that it adds or changes would fit once the old tasks are gone.
func (p *Planner) judgeCommit(c *fsm.Commit) fsm.Decision {
	decision := fsm.Decision{Namespace: c.Meta.Namespace, Commit: c.Meta.Name}
	deadline := c.Spec().Deadline.Or(defaultCommitDeadline)
	if p.now.Sub(time.Unix(0, c.Timeline[0].Time)) > deadline {
		decision.Reason, decision.Message = api.AbortDeadline, fmt.Sprintf("it was not committed within %s", deadline)
		return decision
	}
	targets, err := p.view.Targets(c)
	if err != nil {
		decision.Reason, decision.Message = api.AbortRefused, err.Error()
		return decision
	}
	p.engine.Trial(func() {
		var demands []placement.Demand
		for _, target := range targets {
			if target.Changed() {
				if demand := p.vacate(target); len(demand.Slots) > 0 {
					demands = append(demands, demand)
				}
			}
		}
		for _, demand := range demands {
			if shortfall := p.placeAll(demand); shortfall != nil {
				decision.Reason = api.AbortUnplaceable
				decision.Message = fmt.Sprintf("workload %s does not fit: %s", demand.Key[len(c.Meta.Namespace)+1:], placement.Describe(shortfall))
				return
			}
		}
	})
	return decision
}

// vacate takes out of the trial the tasks that a target would end, and returns the slots that it would then need.
func (p *Planner) vacate(target fsm.Target) placement.Demand {
	next, old := target.Template, target.Old
	named := next
	if named == nil {
		named = old.Template
	}
	kept := map[int32]bool{}
	for t := range p.view.TasksOf(named.Namespace, named.Workload) {
		if !t.Live() {
			continue
		}
		claim := t.Claim()
		if next != nil && t.Stop == "" && t.Template.RunHash == next.RunHash && (t.Index < next.Spec.ReplicaCount() || next.Spec.Mode == api.ModePerNode) {
			if claim.Request = next.Request; p.engine.Violation(claim) == "" {
				kept[t.Index] = true
				continue
			}
		}
		p.engine.Remove(t.Claim())
	}
	if next == nil || next.Spec.Mode != api.ModeService {
		return placement.Demand{}
	}
	demand := placement.Demand{Key: next.Key, Request: next.Request}
	for index := range next.Spec.ReplicaCount() {
		if kept[index] {
			continue
		}
		slot := placement.Slot{Index: index}
		if old != nil && next.Spec.Placement.Sticky {
			slot.Node = old.Sticky[index]
		}
		demand.Slots = append(demand.Slots, slot)
	}
	return demand
}

// placeAll places a demand inside a trial, and says why if some of it does not fit.
func (p *Planner) placeAll(demand placement.Demand) *api.Shortfall {
	claims := p.engine.Place(demand, p.now)
	if len(claims) == len(demand.Slots) {
		return nil
	}
	for _, claim := range claims {
		p.engine.Remove(claim)
	}
	return p.engine.Explain(demand, p.now)
}
