package fsm

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// collect is Kubernetes' garbage collector. It acts on the command's changes, from this one on, and on those
// that this makes, so a chain of any length is gone when the command returns.
func (d *draft) collect(first int) {
	for i := first; i < len(d.changes); i++ {
		switch change := d.changes[i]; change.Kind {
		case api.KindTask:
			d.afterTask(change)
		default:
			d.afterObject(change)
		}
	}
}

// settle leaves nothing half saved for the next step.
func (d *draft) settle() {
	d.saveWorkloads()
	d.completeCuts()
}

func (d *draft) afterTask(change Change) {
	old, _ := change.Old.(*Task)
	next, _ := change.New.(*Task)
	if old != nil && old.Live() && (next == nil || !next.Live()) {
		d.removeNamespaceIfEmpty(old.Template.Namespace)
	}
	if next == nil && d.ownsAny(string(api.KindTask)+"\x00") {
		d.reviewAll(d.dependents(asOwner(old)))
	}
}

func (d *draft) afterObject(change Change) {
	old, _ := change.Old.(stored)
	next, _ := change.New.(stored)
	latest := change.Latest().(stored)
	meta := latest.base().Meta
	if was, ok := old.(*Commit); ok && was.Phase() != latest.(*Commit).Phase() {
		d.reviewAll(slices.Collect(d.spared.values(api.Key(meta.Namespace, ""))))
	}
	if next == nil || inForeground(meta) && (old == nil || !inForeground(old.base().Meta)) {
		d.reviewAll(d.dependents(asOwner(latest)))
	}
	if inForeground(meta) {
		d.endWait(asOwner(latest))
	}
	if old != nil && next != nil && old.base().Meta == meta {
		return
	}
	d.review(addressOf(latest))
	if old != nil {
		for _, ref := range old.base().Meta.OwnerReferences {
			if o, ok := ownerIn(ref, meta.Namespace); ok {
				d.endWait(o)
			}
		}
	}
}

func (d *draft) reviewAll(dependents []address) {
	for _, dependent := range dependents {
		d.review(dependent)
	}
}

// review deletes an object that has no standing owner left. One that has some forgets the others.
func (d *draft) review(a address) {
	if d.spared.tree.Len() > 0 {
		d.spared.delete(a.String())
	}
	r := d.at(a)
	if r == nil || r.base().Meta.DeletionTimestamp != nil {
		return
	}
	switch standing, awaited := d.standingOwners(r.base().Meta); {
	case len(standing) == len(r.base().Meta.OwnerReferences):
		return
	case len(standing) > 0:
		d.setOwners(r, standing)
	case d.mayDelete(r) != nil:
		d.spared.set(a.String(), a)
	case awaited:
		d.beginDeletion(d.breakCycle(r), metav1.DeletePropagationForeground, nil)
	default:
		d.beginDeletion(r, "", nil)
	}
	d.settle()
}

// breakCycle stops r from blocking its owners if it is about to wait for a dependent that already waits, perhaps for it.
func (d *draft) breakCycle(r stored) stored {
	waits := func(a address) bool { return inForeground(d.at(a).base().Meta) }
	if !slices.ContainsFunc(d.dependents(asOwner(r)), waits) {
		return r
	}
	refs := slices.Clone(r.base().Meta.OwnerReferences)
	for i := range refs {
		refs[i].BlockOwnerDeletion = new(false)
	}
	return d.setOwners(r, refs)
}

// endWait lets a deletion in the foreground finish, once nothing blocks it.
func (d *draft) endWait(o owner) {
	r, _ := d.find(o).(stored)
	if r == nil || !inForeground(r.base().Meta) || d.ownsAny(o.prefix()+blocking) {
		return
	}
	if w, ok := r.(*Workload); ok && w.Counts.Live > 0 {
		return
	}
	base := r.base().edit()
	base.Meta.Finalizers = withoutPropagation(base.Meta.Finalizers)
	r = r.withBase(base)
	d.save(r)
	d.finishDeletion(r)
	d.settle()
}

// disown takes an owner out of its dependents' references.
func (d *draft) disown(r Record) {
	o := asOwner(r)
	for _, a := range d.dependents(o) {
		dependent := d.at(a)
		refs := slices.Clone(dependent.base().Meta.OwnerReferences)
		d.setOwners(dependent, slices.DeleteFunc(refs, func(ref metav1.OwnerReference) bool { return string(ref.UID) == o.uid }))
	}
}

// findSpared rebuilds View.spared, after a snapshot has been read.
func (d *draft) findSpared() {
	for a := range d.owned.values("") {
		if meta := d.at(a).base().Meta; meta.DeletionTimestamp == nil && d.mayDelete(d.at(a)) != nil {
			if standing, _ := d.standingOwners(meta); len(standing) == 0 {
				d.spared.set(a.String(), a)
			}
		}
	}
}
