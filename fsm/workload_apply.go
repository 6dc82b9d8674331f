package fsm

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// putWorkload is a direct write of one spec, with its link.
func (d *draft) putWorkload(old *Workload, base Base) (stored, error) {
	if err := d.checkNotHeld(base.Meta); err != nil {
		return nil, err
	}
	template, err := newTemplate(base)
	if err != nil {
		return nil, badRequest(err)
	}
	if _, err := d.checkOrder([]*Template{template}); err != nil {
		return nil, err
	}
	edit := authority.Edit{Workload: base.Meta.Name, After: base.Body}
	if old != nil {
		if old.Spec().Update.Strategy == api.Cutover && old.Counts.Live > 0 && !old.Template.RunsLike(template) {
			detail := "this would replace running Cutover tasks, which only `berth commit` does"
			if old.Spec().RestartToken != template.Spec.RestartToken {
				detail += "; to restart them, use `berth restart`"
			}
			return nil, invalid(api.KindWorkload, old.Meta.Name, field.Forbidden(field.NewPath("spec"), detail))
		}
		edit.Before = old.Body
	}
	w := d.changeSpec(base, template)
	d.appendLink(base.Meta.Namespace, []authority.Edit{edit}, d.command.User, "")
	d.saveWorkloads()
	return w, nil
}

// checkOrder refuses specs, all of one namespace, that would make workloads wait for each other.
// It returns what each workload would wait for.
func (v *View) checkOrder(changed []*Template) (after func(workload string) []string, err error) {
	var roots []string
	next := map[string][]string{}
	for _, t := range changed {
		if next[t.Workload] = t.Spec.After; len(t.Spec.After) > 0 {
			roots = append(roots, t.Workload)
		}
	}
	after = func(name string) []string {
		if names, isChanged := next[name]; isChanged {
			return names
		}
		if w := v.Workload(api.Key(changed[0].Namespace, name)); w != nil {
			return w.Spec().After
		}
		return nil
	}
	if loop := authority.Cycle(roots, after); loop != nil {
		detail := "these would wait for each other for ever: " + strings.Join(loop, " after ")
		err = invalid(api.KindWorkload, loop[0], field.Invalid(field.NewPath("spec", "after"), loop[1], detail))
	}
	return after, err
}

// changeSpec creates a workload or gives it a new spec. The caller adds the link.
func (d *draft) changeSpec(base Base, template *Template) *Workload {
	w := d.editWorkload(base.key)
	if w == nil {
		w = new(Workload)
		d.edited[base.key], d.editedOrder = w, append(d.editedOrder, base.key)
	}
	d.supersede(w)
	if w.takeSpec(base, template, d.revision, d.command.Time); template.Spec.Update.Strategy != api.Cutover {
		d.leaveCut(w)
	}
	d.recount(w)
	d.repointTasks(w)
	return w
}

// takeSpec gives a workload its next spec, or a blank one its first.
func (w *Workload) takeSpec(base Base, template *Template, revision uint64, now int64) {
	switch spec := template.Spec; {
	case w.Template == nil:
		w.Since, w.Run, w.ReadyAt = revision, Run{Checked: now}, now
	case (w.Spec().Schedule == nil) != (spec.Schedule == nil):
		w.Since, w.Run = revision, Run{Checked: now}
	case spec.Schedule == nil && !w.Template.RunsLike(template):
		w.Since = revision
	case !reflect.DeepEqual(w.Spec().Schedule, spec.Schedule):
		w.Run.Checked = max(w.Run.Checked, now) // a new timetable has nothing to catch up on
	}
	w.Base, w.Template, w.ChangedAt, w.Verdict, w.Holds = base, template, now, nil, nil
	if !template.Spec.Placement.Sticky {
		w.Sticky = nil
	}
}

func (d *draft) recount(w *Workload) {
	w.Counts = Counts{}
	for t := range d.tasks.of(w.key) {
		w.count(t, 1)
	}
}

// repointTasks points running tasks at the new spec if it changed what their neighbours see, or whether they pass on state.
// Other edits leave tasks untouched, so that scaling costs no revision for each.
func (d *draft) repointTasks(w *Workload) {
	want := w.Spec()
	for _, t := range slices.Collect(d.tasks.of(w.key)) {
		has := t.Template.Spec
		if t.Live() && t.Stop == "" && t.Template.RunsLike(w.Template) && t.Template.UID == w.Meta.UID && (has.Stateful() != want.Stateful() ||
			!slices.Equal(has.Placement.Labels, want.Placement.Labels) || !slices.Equal(has.Placement.Excludes, want.Placement.Excludes)) {
			next := *t
			next.Template = w.Template
			if d.setTask(t, &next); want.Stateful() && t.Intake != api.IntakeHeld {
				d.takeOwnership(t)
			}
		}
	}
}

// editWorkload returns the copy of a workload that this command may change, or nil.
func (d *draft) editWorkload(key string) *Workload {
	w := d.edited[key]
	if w == nil {
		if saved := d.Workload(key); saved != nil {
			w = saved.copyWith(saved.Base)
			d.edited[key], d.editedOrder = w, append(d.editedOrder, key)
		}
	}
	return w
}

// saveWorkloads stores the edited workloads that changed, and acts on their new counts.
func (d *draft) saveWorkloads() {
	for i := 0; i < len(d.editedOrder); i++ {
		key := d.editedOrder[i]
		w, old := d.edited[key], d.Workload(key)
		if w == nil {
			continue
		}
		d.releaseIfRestored(w)
		delete(d.edited, key)
		if old != nil && old.Ready() != w.Ready() {
			w.ReadyAt = d.command.Time
		}
		var served []string
		if w.rolledOut() {
			served, w.Commits, w.Holds = w.Commits, nil, nil
		}
		if old == nil || !w.same(old) {
			d.save(w)
		}
		for _, name := range served {
			d.noteReady(api.Key(w.Meta.Namespace, name))
		}
		d.finishDeletion(w)
	}
	d.editedOrder = d.editedOrder[:0]
}

func (w *Workload) same(old *Workload) bool {
	return w.Meta == old.Meta && w.Counts == old.Counts && w.Verdict == old.Verdict && w.Run == old.Run &&
		slices.Equal(w.Commits, old.Commits) && maps.Equal(w.Sticky, old.Sticky) && len(w.Holds) == len(old.Holds) && slices.Equal(w.Cut, old.Cut)
}

// removeWorkload takes a workload out of the catalog and stops its tasks. The caller adds the link.
func (d *draft) removeWorkload(w *Workload) {
	d.supersede(d.editWorkload(w.key))
	d.leaveCut(d.editWorkload(w.key))
	delete(d.edited, w.key)
	d.erase(w)
	d.checkpoints.clear(w.key + " ")
	d.deleteTasks(w)
}

func (d *draft) deleteTasks(w *Workload) {
	for _, t := range slices.Collect(d.tasks.of(w.key)) {
		if !t.Orphaned || w.Meta.UID != t.Template.UID {
			d.deleteTask(t, w.Meta.DeletionGracePeriodSeconds)
		}
	}
}

func (d *draft) orphanTasks(w *Workload) {
	for _, t := range slices.Collect(d.tasks.of(w.key)) {
		if t.Live() && !t.Orphaned {
			next := *t
			next.Orphaned = true
			d.setTask(t, &next)
		}
	}
}

func (d *draft) unbind(u *Unbind) Result {
	key := api.Key(u.Namespace, u.Workload)
	saved := d.Workload(key)
	if saved == nil {
		return Result{Err: notFound(api.KindWorkload, u.Workload)}
	}
	node, bound := saved.Sticky[u.Index]
	if !bound {
		return Result{Err: conflict(api.KindWorkload, u.Workload, fmt.Errorf("index %d is not bound to a node", u.Index))}
	}
	for t := range d.tasks.of(key) {
		if t.Index == u.Index && t.Live() && d.Node(t.Node).Liveness != api.Dead {
			return Result{Err: conflict(api.KindWorkload, u.Workload, fmt.Errorf("index %d still runs on %s; drain that node first", u.Index, node))}
		}
	}
	w := d.editWorkload(key)
	w.Sticky = maps.Clone(w.Sticky)
	delete(w.Sticky, u.Index)
	return Result{Record: w}
}
