package fsm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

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

// Named is the template that has the workload's name: the new one, or for a pruned workload the old.
func (t Target) Named() *Template {
	if t.Template != nil {
		return t.Template
	}
	return t.Old.Template
}

// CutsOver reports whether the workload's tasks are all replaced at the cut, and opened by the Release.
func (t Target) CutsOver() bool {
	return t.Template != nil && t.Template.Spec.Update.Strategy == api.Cutover && (t.Old == nil || t.Old.Template.RunHash != t.Template.RunHash)
}

// Outcome is the workload as a Commit would leave it at this time, or nil if it would be pruned. It has no counts.
func (v *View) Outcome(t Target, now time.Time) *Workload {
	if t.Template == nil {
		return nil
	}
	w := new(Workload)
	if t.Old != nil {
		*w = *t.Old
	}
	w.takeSpec(t.base, t.Template, v.revision, now.UnixNano())
	return w
}

// Diff is the change to the workload's spec.
func (t Target) Diff() api.Diff { return diffOf(t.edit()) }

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
	return d.targetsOf(c, &spec)
}

func (d *draft) targetsOf(c *Commit, spec *api.CommitSpec) ([]Target, error) {
	namespace := c.Meta.Namespace
	if version := d.catalog(namespace).Head.Version; spec.Parent != nil && *spec.Parent != version {
		return nil, conflict(api.KindCommit, c.Meta.Name, fmt.Errorf("the catalog is at version %d, not at the parent %d", version, *spec.Parent))
	}
	if spec.Revert != nil {
		var err error
		if spec.Workloads, err = d.planOf(namespace, *spec.Revert); err != nil {
			return nil, err
		}
		spec.Prune = true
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
		target, err := d.target(namespace, entry, spec.Revert != nil) // the chain has no labels to go back to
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
	after, err := d.checkOrder(templates)
	if err != nil {
		return nil, err
	}
	return targets, d.checkRelease(targets, after)
}

// checkRelease refuses a Cutover workload that waits for something that waits for the Release.
func (v *View) checkRelease(targets []Target, after func(workload string) []string) error {
	cut := v.cutOf(targets)
	for _, name := range cut {
		waitsFor := authority.Reaches(name, after, func(other string) bool {
			_, found := slices.BinarySearch(cut, other)
			return found
		})
		if waitsFor != "" {
			detail := "it would wait for " + waitsFor + ", which is released only together with it"
			return invalid(api.KindWorkload, name, field.Forbidden(field.NewPath("spec", "after"), detail))
		}
	}
	return nil
}

func (d *draft) target(namespace string, entry *api.CommitWorkload, keepMarks bool) (t Target, err error) {
	entry.Spec.Default()
	given := api.Marks{Labels: entry.Labels, Annotations: entry.Annotations}
	t.Old = d.Workload(api.Key(namespace, entry.Name))
	if t.Old == nil {
		marks := api.Marks{}.Apply(given)
		meta := metav1.ObjectMeta{Namespace: namespace, Name: entry.Name, Labels: marks.Labels, Annotations: marks.Annotations}
		t.base = d.newBase(meta, toJSON(&entry.Spec))
		t.Template, err = newTemplate(t.base)
		return t, err
	}
	if t.Old.Meta.DeletionTimestamp != nil {
		return t, conflict(api.KindWorkload, entry.Name, errors.New("it is being deleted"))
	}
	t.base, t.Template = t.Old.edit(), t.Old.Template
	meta, body := t.base.Meta, t.Old.keepRestartToken(toJSON(&entry.Spec))
	if !keepMarks {
		marks := api.Marks{Labels: meta.Labels, Annotations: meta.Annotations}.Apply(given)
		meta.Labels, meta.Annotations = marks.Labels, marks.Annotations
	}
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
