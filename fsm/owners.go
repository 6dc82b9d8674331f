package fsm

import (
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// address finds a stored object again after it has changed.
type address struct {
	kind api.Kind
	key  string
}

func addressOf(r stored) address { return address{r.Kind(), r.base().key} }

// String sorts by key, so that a namespace is a prefix.
func (a address) String() string { return a.key + "\x00" + string(a.kind) }

func (v *View) at(a address) stored { return v.objects(a.kind).get(a.key) }

// owner is an object as a reference names it. It may not exist.
type owner struct {
	kind                 api.Kind
	namespace, name, uid string
}

func asOwner(r Record) owner {
	header := r.Header()
	return owner{r.Kind(), header.Namespace, header.Name, uidOfRecord(r)}
}

func uidOfRecord(r Record) string {
	if s, ok := r.(stored); ok {
		return string(s.base().Meta.UID)
	}
	return string(r.Object().GetUID())
}

// ownerIn reports false for a reference that berth cannot follow, which Kubernetes too leaves alone:
// one to a kind that it does not keep, or from a cluster-wide object to a namespaced one.
func ownerIn(ref metav1.OwnerReference, namespace string) (owner, bool) {
	resource := api.Kind(ref.Kind).Resource()
	if resource.New == nil || resource.Kind == api.KindEvent || resource.TypeMeta().APIVersion != ref.APIVersion || resource.Namespaced && namespace == "" {
		return owner{}, false
	}
	if !resource.Namespaced {
		namespace = ""
	}
	return owner{resource.Kind, namespace, ref.Name, string(ref.UID)}, true
}

// A key of View.owned is an owner's prefix, one of these, and the dependent's address.
const (
	blocking    = "blocks\x00"
	notBlocking = "follows\x00"
)

func (o owner) prefix() string {
	return string(o.kind) + "\x00" + api.Key(o.namespace, o.name) + "\x00" + o.uid + "\x00"
}

// ownedKeys yields a dependent's entries in View.owned.
func ownedKeys(r stored) iter.Seq[string] {
	return func(yield func(string) bool) {
		meta := r.base().Meta
		for _, ref := range meta.OwnerReferences {
			o, ok := ownerIn(ref, meta.Namespace)
			if !ok || ref.UID == meta.UID {
				continue
			}
			role := notBlocking
			if ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion {
				role = blocking
			}
			if !yield(o.prefix() + role + addressOf(r).String()) {
				return
			}
		}
	}
}

// indexOwners follows one change. Either record may be nil.
func (d *draft) indexOwners(old, next stored) {
	if old != nil && next != nil && old.base().Meta == next.base().Meta {
		return
	}
	if old != nil {
		for key := range ownedKeys(old) {
			d.owned.delete(key)
		}
	}
	if next != nil {
		for key := range ownedKeys(next) {
			d.owned.set(key, addressOf(next))
		}
	}
}

// dependents leaves out a workload's tasks, which have their own index.
func (v *View) dependents(o owner) []address { return slices.Collect(v.owned.values(o.prefix())) }

func (v *View) ownsAny(prefix string) bool {
	for range v.owned.values(prefix) {
		return true
	}
	return false
}

// find returns nil if the owner is gone, even if another object has its name.
func (v *View) find(o owner) Record {
	if r := v.Get(o.kind, o.namespace, o.name); r != nil && uidOfRecord(r) == o.uid {
		return r
	}
	return nil
}

// standingOwners returns a dependent's references to owners that are neither gone nor waiting for it to go.
func (v *View) standingOwners(meta *Meta) (standing []metav1.OwnerReference, awaited bool) {
	for _, ref := range meta.OwnerReferences {
		if o, ok := ownerIn(ref, meta.Namespace); ok {
			found := v.find(o)
			if found == nil {
				continue
			}
			if found, ok := found.(stored); ok && inForeground(found.base().Meta) {
				awaited = true
				continue
			}
		}
		standing = append(standing, ref)
	}
	return standing, awaited
}

// setOwners saves an object with other references.
func (d *draft) setOwners(r stored, refs []metav1.OwnerReference) stored {
	base := r.base().edit()
	base.Meta.OwnerReferences = refs
	r = r.withBase(base)
	d.save(r)
	return r
}
