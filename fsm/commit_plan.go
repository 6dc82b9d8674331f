package fsm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"berth.dev/berth/api"
)

// commitPlan is a Commit's spec in the form that each of its steps needs. It never changes.
type commitPlan struct {
	parent, revert *uint64
	prune          bool
	deadline       time.Duration
	workloads      []plannedWorkload
	listed         map[string]bool
}

type plannedWorkload struct {
	marks api.Marks
	// template lacks the UID and generation, which depend on the catalog.
	template *Template
}

// planOf decodes a Commit's spec, unless that was kept from its submission.
func (v *View) planOf(c *Commit) (_ *commitPlan, err error) {
	if c.plan != nil {
		return c.plan, nil
	}
	var spec api.CommitSpec
	if err := json.Unmarshal(c.Body, &spec); err != nil {
		return nil, badRequest(err)
	}
	if spec.Revert != nil {
		if spec.Workloads, err = v.workloadsAt(c.Meta.Namespace, *spec.Revert); err != nil {
			return nil, err
		}
	}
	plan := &commitPlan{
		parent: spec.Parent, revert: spec.Revert, prune: spec.Prune || spec.Revert != nil,
		deadline: spec.Deadline.Or(defaultCommitDeadline), listed: make(map[string]bool, len(spec.Workloads)),
	}
	for _, entry := range spec.Workloads {
		if plan.listed[entry.Name] {
			return nil, badRequest(fmt.Errorf("workload %s is listed twice", entry.Name))
		}
		plan.listed[entry.Name] = true
		entry.Spec.Default()
		template := &Template{Namespace: c.Meta.Namespace, Workload: entry.Name, JSON: toJSON(&entry.Spec)}
		if err := template.derive(); err != nil {
			return nil, badRequest(err)
		}
		plan.workloads = append(plan.workloads, plannedWorkload{api.Marks{Labels: entry.Labels, Annotations: entry.Annotations}, template})
	}
	return plan, nil
}

// templateFor gives the planned spec its place in a workload's life.
func (p plannedWorkload) templateFor(base Base) (*Template, error) {
	if !bytes.Equal(base.Body, p.template.JSON) { // it has inherited a restart token
		return newTemplate(base)
	}
	template := *p.template
	template.UID, template.Generation = base.Meta.UID, base.Meta.Generation
	return &template, nil
}
