package fsm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// Commit is a stored commit.
type Commit struct {
	Base     `msgpack:",inline"`
	User     string             `msgpack:"user"`
	Timeline authority.Timeline `msgpack:"timeline"`
	Reason   string             `msgpack:"reason"`
	Message  string             `msgpack:"message"`
	Version  uint64             `msgpack:"version"`
	// Changes leave out the specs, which Body has.
	Changes []authority.Change `msgpack:"changes"`
	// Awaited counts the workloads that are not ready yet.
	Awaited int `msgpack:"awaited"`
}

// Kind implements Record.
func (*Commit) Kind() api.Kind { return api.KindCommit }

func (c Commit) copyWith(b Base) *Commit {
	c.Base = b
	return &c
}

func (c *Commit) withBase(b Base) stored { return c.copyWith(b) }

// Phase is the current phase.
func (c *Commit) Phase() api.CommitPhase { return c.Timeline.Phase() }

// Spec decodes the plan, which was checked when the Commit was admitted.
func (c *Commit) Spec() (spec api.CommitSpec) {
	_ = json.Unmarshal(c.Body, &spec)
	return spec
}

// Object implements Record.
func (c *Commit) Object() api.Object {
	status := api.CommitStatus{Phase: c.Phase(), Reason: c.Reason, Message: c.Message, Version: c.Version}
	for _, change := range c.Changes {
		status.Changes = append(status.Changes, api.Change{Workload: change.Workload, Action: change.Action})
	}
	for _, step := range c.Timeline {
		status.Timeline = append(status.Timeline, api.PhaseChange{Phase: step.Phase, Time: metav1.NewMicroTime(time.Unix(0, step.Time))})
	}
	return &api.Commit{TypeMeta: c.Kind().Resource().TypeMeta(), ObjectMeta: c.objectMeta(), Spec: c.Spec(), Status: status}
}

// NextCommit returns the Planned commit that holds a namespace's catalog, or nil.
func (v *View) NextCommit(namespace string) *Commit {
	if planned := v.catalog(namespace).Planned; len(planned) > 0 {
		return Lookup[*Commit](v, api.Key(namespace, planned[0]))
	}
	return nil
}

// Target is one workload as a Commit would leave it.
type Target struct {
	// Old is nil if the Commit creates the workload.
	Old *Workload
	// Template is nil if the Commit prunes the workload, and Old's if it leaves the spec alone.
	Template *Template
	base     Base
}

// Changed reports whether the Commit changes the workload's spec.
func (t Target) Changed() bool { return t.Old == nil || t.Template != t.Old.Template }

func (t Target) edit() (edit authority.Edit) {
	if t.Old != nil {
		edit.Workload, edit.Before = t.Old.Meta.Name, t.Old.Body
	}
	if t.Template != nil {
		edit.Workload, edit.After = t.Template.Workload, t.Template.JSON
	}
	return edit
}

// Targets works out what a Commit would do to the catalog as it stands, or why it cannot be committed.
func (v *View) Targets(c *Commit) ([]Target, error) {
	d := v.draft()
	d.command = &Command{}
	return d.targets(c)
}

func (d *draft) targets(c *Commit) ([]Target, error) {
	var spec api.CommitSpec
	if err := json.Unmarshal(c.Body, &spec); err != nil {
		return nil, badRequest(err)
	}
	namespace := c.Meta.Namespace
	if version := d.catalog(namespace).Head.Version; spec.Parent != nil && *spec.Parent != version {
		return nil, conflict(api.KindCommit, c.Meta.Name, fmt.Errorf("the catalog is at version %d, not at the parent %d", version, *spec.Parent))
	}
	var targets []Target
	var templates []*Template
	listed := make(map[string]bool, len(spec.Workloads))
	for i := range spec.Workloads {
		entry := &spec.Workloads[i]
		if listed[entry.Name] {
			return nil, badRequest(fmt.Errorf("workload %s is listed twice", entry.Name))
		}
		listed[entry.Name] = true
		target, err := d.target(namespace, entry)
		if err != nil {
			return nil, err
		}
		targets, templates = append(targets, target), append(templates, target.Template)
	}
	if spec.Prune {
		for w := range All[*Workload](&d.View, namespace) {
			if listed[w.Meta.Name] {
				continue
			}
			if len(w.Meta.Finalizers) > 0 {
				return nil, conflict(api.KindWorkload, w.Meta.Name, fmt.Errorf("it cannot be pruned while it has the finalizer %s", w.Meta.Finalizers[0]))
			}
			targets = append(targets, Target{Old: w})
			templates = append(templates, &Template{Namespace: namespace, Workload: w.Meta.Name, Spec: new(api.WorkloadSpec)})
		}
	}
	return targets, d.checkOrder(templates)
}

func (d *draft) target(namespace string, entry *api.CommitWorkload) (t Target, err error) {
	entry.Spec.Default()
	t.Old = d.Workload(api.Key(namespace, entry.Name))
	if t.Old == nil {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: entry.Name, Labels: entry.Labels, Annotations: entry.Annotations}
		t.base = d.newBase(meta, toJSON(&entry.Spec))
		t.Template, err = newTemplate(t.base)
		return t, err
	}
	if t.Old.Meta.DeletionTimestamp != nil {
		return t, conflict(api.KindWorkload, entry.Name, fmt.Errorf("it is being deleted"))
	}
	t.base, t.Template = t.Old.edit(), t.Old.Template
	meta, body := t.base.Meta, t.Old.keepRestartToken(toJSON(&entry.Spec))
	meta.Labels, meta.Annotations = merged(meta.Labels, entry.Labels), merged(meta.Annotations, entry.Annotations)
	switch {
	case !bytes.Equal(body, t.Old.Body):
		t.base.Body = body
		meta.Generation++
		t.Template, err = newTemplate(t.base)
	case maps.Equal(meta.Labels, t.Old.Meta.Labels) && maps.Equal(meta.Annotations, t.Old.Meta.Annotations):
		t.base = t.Old.Base
	}
	return t, err
}

func merged(old, added map[string]string) map[string]string {
	if len(added) == 0 {
		return old
	}
	out := maps.Clone(added)
	for key, value := range old {
		if _, replaced := added[key]; !replaced {
			out[key] = value
		}
	}
	return out
}
