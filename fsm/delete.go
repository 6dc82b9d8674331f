package fsm

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

func (d *draft) delete(del *Delete) Result {
	record := d.Get(del.Kind, del.Namespace, del.Name)
	if record == nil {
		return Result{Err: notFound(del.Kind, del.Name)}
	}
	if del.IfRevision != 0 && del.IfRevision != record.Header().Revision {
		return Result{Err: conflict(del.Kind, del.Name, errModified)}
	}
	if err := checkUID(record, del.IfUID); err != nil {
		return Result{Err: err}
	}
	if err := d.mayDelete(record); err != nil {
		return Result{Err: err}
	}
	switch r := record.(type) {
	case *Task:
		if del.Propagation == metav1.DeletePropagationOrphan {
			d.disown(r)
		}
		d.deleteTask(r, del.GraceSeconds)
	case stored:
		d.beginDeletion(r, del.Propagation, del.GraceSeconds)
	}
	return Result{Record: record}
}

func (d *draft) mayDelete(record Record) error {
	switch r := record.(type) {
	case *Workload:
		return d.checkNotHeld(r.Meta)
	case *Commit:
		if !r.Phase().Finished() {
			return conflict(api.KindCommit, r.Meta.Name, errors.New("it has not finished"))
		}
	case *Namespace:
		if r.key == api.DefaultNamespace {
			return forbidden(api.KindNamespace, r.key, errors.New("it always exists"))
		}
	}
	return nil
}

// beginDeletion marks an object, starts on its tasks or contents, and removes it if nothing holds it. collect does the rest.
// With no propagation, the object's finalizers choose. Asking again may change the propagation or the grace.
func (d *draft) beginDeletion(r stored, propagation metav1.DeletionPropagation, grace *int64) {
	was, base := r.base().Meta, r.base().edit()
	meta := base.Meta
	meta.DeletionTimestamp, meta.DeletionGracePeriodSeconds = cmp.Or(was.DeletionTimestamp, new(d.now())), cmp.Or(grace, was.DeletionGracePeriodSeconds)
	switch propagation = cmp.Or(propagation, propagationOf(was)); {
	case propagation != metav1.DeletePropagationForeground:
		meta.Finalizers = withoutPropagation(was.Finalizers)
	case !inForeground(meta):
		meta.Finalizers = append(withoutPropagation(was.Finalizers), metav1.FinalizerDeleteDependents)
	}
	if propagation == metav1.DeletePropagationOrphan {
		d.disown(r)
	}
	r = r.withBase(base)
	if w, ok := r.(*Workload); ok && was.DeletionTimestamp == nil {
		w.Deleter = d.command.User
	}
	if _, isNamespace := r.(*Namespace); (isNamespace || len(meta.Finalizers) > 0) && !reflect.DeepEqual(meta, was) {
		d.save(r)
	}
	switch r := r.(type) {
	case *Namespace:
		d.emptyNamespace(r.key)
		return
	case *Workload:
		if propagation == metav1.DeletePropagationOrphan {
			d.orphanTasks(r)
		} else if inForeground(meta) {
			d.deleteTasks(r)
		}
	}
	d.finishDeletion(r)
}

func propagationOf(meta *Meta) metav1.DeletionPropagation {
	switch {
	case slices.Contains(meta.Finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case slices.Contains(meta.Finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}

func withoutPropagation(finalizers []string) []string {
	return slices.DeleteFunc(slices.Clone(finalizers), func(finalizer string) bool {
		return finalizer == metav1.FinalizerOrphanDependents || finalizer == metav1.FinalizerDeleteDependents
	})
}

func inForeground(meta *Meta) bool {
	return meta.DeletionTimestamp != nil && slices.Contains(meta.Finalizers, metav1.FinalizerDeleteDependents)
}

// finishDeletion removes a marked object that has no finalizer left.
func (d *draft) finishDeletion(r stored) {
	meta := r.base().Meta
	if meta.DeletionTimestamp == nil || len(meta.Finalizers) > 0 || d.objects(r.Kind()).get(r.base().key) == nil {
		return
	}
	switch r := r.(type) {
	case *Workload:
		d.removeWorkload(r)
		d.appendLink(meta.Namespace, []authority.Edit{{Workload: meta.Name, Before: r.Body}}, r.Deleter, "")
	case *Node:
		d.removeNode(r)
	case *Revocation:
		d.countRevocation(r, -1)
		d.erase(r)
	case *Namespace:
		d.removeNamespaceIfEmpty(r.key)
	default:
		d.erase(r)
	}
	if meta.Namespace != "" {
		d.removeNamespaceIfEmpty(meta.Namespace)
	}
}

var namespacedKinds = []api.Kind{api.KindCommit, api.KindWorkload, api.KindSecret}

func (d *draft) emptyNamespace(name string) {
	for _, commit := range d.catalog(name).Uncommitted {
		d.abortCommit(Lookup[*Commit](&d.View, api.Key(name, commit)), api.AbortRefused, "the namespace was deleted")
	}
	for _, t := range slices.Collect(d.tasks.scan(api.Key(name, ""), "", 0)) {
		d.deleteTask(t, nil) // orphans too
	}
	d.saveWorkloads()
	for _, kind := range namespacedKinds {
		for _, r := range slices.Collect(d.objects(kind).values(api.Key(name, ""))) {
			d.beginDeletion(d.at(addressOf(r)), metav1.DeletePropagationBackground, nil)
			d.saveWorkloads()
		}
	}
	d.removeNamespaceIfEmpty(name)
}

func (d *draft) removeNamespaceIfEmpty(name string) {
	namespace := Lookup[*Namespace](&d.View, name)
	if namespace == nil || namespace.Meta.DeletionTimestamp == nil || len(namespace.Meta.Finalizers) > 0 {
		return
	}
	for _, kind := range namespacedKinds {
		for range d.objects(kind).values(api.Key(name, "")) {
			return
		}
	}
	for t := range d.tasks.scan(api.Key(name, ""), "", 0) {
		if t.Live() {
			return
		}
	}
	d.erase(namespace)
	d.dropCatalog(name)
}
