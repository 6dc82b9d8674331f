package fsm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

var errModified = errors.New("the object has been modified; read it again and apply your change to that")

func (d *draft) put(p *Put) Result {
	var meta metav1.ObjectMeta
	if err := json.Unmarshal(p.Meta, &meta); err != nil {
		return Result{Err: badRequest(err)}
	}
	if meta.Name == "" || p.Kind.Resource().Namespaced == (meta.Namespace == "") {
		return Result{Err: apierrors.NewBadRequest("the object's name or namespace does not suit its kind")}
	}
	old := d.objects(p.Kind).get(api.Key(meta.Namespace, meta.Name))
	var record stored
	var err error
	switch {
	case !p.Create:
		record, err = d.replace(p, old, meta)
	case old == nil:
		record, err = d.create(p, meta)
	case p.Kind == api.KindCommit && bytes.Equal(old.base().Body, p.Body):
		record = old // a Commit's name is its identity, so asking again is safe
	case p.Kind == api.KindCommit:
		err = conflict(p.Kind, meta.Name, errors.New("this name was used for another plan"))
	default:
		err = apierrors.NewAlreadyExists(p.Kind.Resource().GroupResource(), meta.Name)
	}
	if err != nil {
		return Result{Err: err}
	}
	return Result{Record: record, Created: old == nil}
}

func (d *draft) create(p *Put, meta metav1.ObjectMeta) (stored, error) {
	if meta.Namespace != "" {
		switch namespace := Lookup[*Namespace](&d.View, meta.Namespace); {
		case namespace == nil:
			return nil, notFound(api.KindNamespace, meta.Namespace)
		case namespace.Meta.DeletionTimestamp != nil:
			refusal := apierrors.NewForbidden(p.Kind.Resource().GroupResource(), meta.Name, fmt.Errorf("namespace %s is being deleted", meta.Namespace))
			refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace"}}
			return nil, refusal
		}
	}
	base := d.newBase(meta, p.Body)
	var record stored
	switch p.Kind {
	case api.KindWorkload:
		return d.putWorkload(nil, base)
	case api.KindCommit:
		return d.submitCommit(base)
	case api.KindRevocation:
		return d.revoke(base)
	case api.KindNamespace:
		record = &Namespace{base}
	case api.KindSecret:
		record = &Secret{base}
	default:
		return nil, apierrors.NewMethodNotSupported(p.Kind.Resource().GroupResource(), "create")
	}
	d.save(record)
	return record, nil
}

func (d *draft) replace(p *Put, old stored, meta metav1.ObjectMeta) (stored, error) {
	if old == nil {
		return nil, notFound(p.Kind, meta.Name)
	}
	was := old.base()
	if p.IfRevision != 0 && p.IfRevision != was.Revision || p.IfEdited != 0 && p.IfEdited != was.Edited {
		return nil, conflict(p.Kind, meta.Name, errModified)
	}
	if err := checkUID(old, string(meta.UID)); err != nil {
		return nil, err
	}
	added := func(finalizer string) bool { return !slices.Contains(was.Meta.Finalizers, finalizer) }
	if was.Meta.DeletionTimestamp != nil && slices.ContainsFunc(meta.Finalizers, added) {
		return nil, invalid(p.Kind, meta.Name, field.Forbidden(field.NewPath("metadata", "finalizers"), "none can be added during deletion"))
	}
	base := was.edit()
	base.Meta.Labels, base.Meta.Annotations, base.Meta.Finalizers = meta.Labels, meta.Annotations, meta.Finalizers
	base.Meta.OwnerReferences, base.Meta.ManagedFields = meta.OwnerReferences, meta.ManagedFields

	record, body := old, p.Body
	if w, ok := old.(*Workload); ok {
		body = w.keepRestartToken(body)
	}
	var err error
	switch {
	case !bytes.Equal(body, was.Body):
		base.Body = body
		base.Meta.Generation++
		record, err = d.replaceBody(old, base)
	case !bytes.Equal(toJSON(base.Meta), toJSON(was.Meta)):
		record = old.withBase(base)
		d.save(record)
	}
	if err == nil {
		d.finishDeletion(record)
	}
	return record, err
}

func (d *draft) replaceBody(old stored, base Base) (stored, error) {
	switch old := old.(type) {
	case *Workload:
		return d.putWorkload(old, base)
	case *Node:
		return d.putNode(old, base)
	case *Secret:
		secret := &Secret{base}
		d.save(secret)
		return secret, nil
	}
	return nil, invalid(old.Kind(), base.Meta.Name, field.Forbidden(field.NewPath("spec"), "cannot be changed"))
}

func checkUID(r Record, uid string) error {
	if uid == "" {
		return nil
	}
	if obj := r.Object(); string(obj.GetUID()) != uid {
		return conflict(r.Kind(), obj.GetName(), fmt.Errorf("its uid is %s, not %s", obj.GetUID(), uid))
	}
	return nil
}

func badRequest(err error) error { return apierrors.NewBadRequest(err.Error()) }

func notFound(kind api.Kind, name string) error {
	return apierrors.NewNotFound(kind.Resource().GroupResource(), name)
}

func conflict(kind api.Kind, name string, cause error) error {
	return apierrors.NewConflict(kind.Resource().GroupResource(), name, cause)
}

func forbidden(kind api.Kind, name string, cause error) error {
	return apierrors.NewForbidden(kind.Resource().GroupResource(), name, cause)
}

func invalid(kind api.Kind, name string, cause *field.Error) error {
	return apierrors.NewInvalid(kind.Resource().GroupVersionKind().GroupKind(), name, field.ErrorList{cause})
}
