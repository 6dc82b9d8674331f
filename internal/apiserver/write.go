package apiserver

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"fmt"
	"hash/crc32"
	"net/http"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

const (
	generatedSuffix = 5
	// maxAttempts bounds how often a write starts again, after a race with another.
	maxAttempts = 8
)

// readWriteOptions checks the parameters of a create or a replace, which are the same.
func (c *call) readWriteOptions() error {
	options := metav1.CreateOptions{DryRun: c.query["dryRun"], FieldManager: c.query.Get("fieldManager"), FieldValidation: c.query.Get("fieldValidation")}
	c.dryRun = len(options.DryRun) > 0
	return invalidOptions("CreateOptions", metavalidation.ValidateCreateOptions(&options))
}

// readObject reads the options and the body of a create or a replace.
func (c *call) readObject() (api.Object, error) {
	if err := c.readWriteOptions(); err != nil {
		return nil, err
	}
	obj := c.resource.New()
	return obj, c.decodeBody(obj, c.resource.GroupVersionKind())
}

func (c *call) create() error {
	obj, err := c.readObject()
	if err != nil {
		return err
	}
	generated := obj.GetName() == "" && obj.GetGenerateName() != ""
	for attempt := 1; ; attempt++ {
		if generated {
			prefix := obj.GetGenerateName()
			obj.SetName(prefix[:min(len(prefix), api.MaxWorkloadName-generatedSuffix)] + rand.String(generatedSuffix))
		}
		c.name = obj.GetName()
		result, err := c.write(change{object: obj}, nil)
		if err == nil {
			return c.writeResult(result, nil)
		}
		if !generated || !apierrors.IsAlreadyExists(err) || attempt == maxAttempts {
			return err
		}
	}
}

func (c *call) replace() error {
	obj, err := c.readObject()
	if err != nil {
		return err
	}
	return c.update(func(api.Object) (change, error) {
		return change{object: obj, exact: obj.GetResourceVersion() != ""}, c.requireVersion(obj)
	})
}

// requireVersion holds berth's kinds to the rule of custom resources.
func (c *call) requireVersion(obj api.Object) error {
	if obj.GetResourceVersion() != "" || c.resource.Group == "" {
		return nil
	}
	return c.invalid(field.ErrorList{field.Invalid(field.NewPath("metadata", "resourceVersion"), "", "must be given for an update")})
}

// change is an object as a request would have it.
type change struct {
	object api.Object
	// exact makes a change of status conflict too, because the request named a version.
	exact bool
	// applied says that a server-side apply has set its managed fields.
	applied bool
}

// update writes what edit makes of the stored object, and starts again if another write gets in between.
// Only a server-side apply is given nil for an object that does not exist.
func (c *call) update(edit func(live api.Object) (change, error)) error {
	unlock := sync.OnceFunc(c.editing.lock(c.namespace, c.name))
	defer unlock()
	leader, err := c.leader()
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		old, err := c.reveal(c.store.snapshot().Get(c.resource.Kind, c.namespace, c.name))
		if err != nil {
			return err
		}
		c.proposed = false
		result, err := c.rewrite(old, edit)
		// A write that passed through the log was checked there. Any other answer
		// rests on what was read, which is current only if this server still leads.
		if !c.proposed && (c.linearize() != nil || c.cluster.Leader() != leader) {
			return fsm.ErrNotLeader
		}
		if err == nil {
			unlock()
			return c.writeResult(result, old)
		}
		if attempt == maxAttempts || !c.raced(err, old) {
			return err
		}
	}
}

func (c *call) rewrite(old fsm.Record, edit func(live api.Object) (change, error)) (fsm.Result, error) {
	var live api.Object
	if old != nil {
		live = old.Object()
	} else if !c.applies() || c.sub != "" || c.routes[c.path()][verbCreate] == nil {
		return fsm.Result{}, c.notFound()
	}
	wanted, err := edit(live)
	if err != nil {
		return fsm.Result{}, err
	}
	return c.write(wanted, old)
}

func (c *call) raced(err error, old fsm.Record) bool {
	if old == nil {
		return apierrors.IsAlreadyExists(err)
	}
	now := c.store.snapshot().Get(c.resource.Kind, c.namespace, c.name)
	return (apierrors.IsConflict(err) || apierrors.IsNotFound(err)) && (now == nil || now.Header().Revision != old.Header().Revision)
}

// objectLocks makes the edits of one object take turns, which is quicker than having them conflict.
type objectLocks [1024]sync.Mutex

func (l *objectLocks) lock(namespace, name string) (unlock func()) {
	mutex := &l[crc32.ChecksumIEEE([]byte(api.Key(namespace, name)))%uint32(len(l))]
	mutex.Lock()
	return mutex.Unlock
}

// write checks a change and stores it over old, which is nil for a creation.
func (c *call) write(wanted change, old fsm.Record) (result fsm.Result, err error) {
	var live api.Object
	if old != nil {
		live = withoutStatus(old.Object())
	}
	obj := withoutStatus(wanted.object)
	if err := c.identify(obj, live); err != nil {
		return result, err
	}
	api.Default(obj)
	owners := append([]metav1.ManagedFieldsEntry(nil), obj.GetManagedFields()...) // nil if empty: [] clears nothing
	obj.SetManagedFields(nil)                                                     // the field manager judges them, and takes [{}] as a request to clear them
	if err := c.admit(obj, live); err != nil {
		return result, err
	}
	if obj.SetManagedFields(owners); !wanted.applied {
		if err := c.recordOwnership(obj, live); err != nil {
			return result, err
		}
	}
	if live != nil && sameContent(obj, live) {
		return fsm.Result{Record: old}, nil
	}
	c.proposed = !c.dryRun && c.resource.Kind != api.KindEvent
	return c.store.put(obj, old, wanted.exact)
}

// identify checks that obj is the object that the URL names, and gives it the metadata that only the server writes.
func (c *call) identify(obj, live api.Object) error {
	meta := obj.GetObjectMeta().(*metav1.ObjectMeta)
	if c.resource.Namespaced && meta.Namespace != "" && meta.Namespace != c.namespace {
		return apierrors.NewBadRequest(fmt.Sprintf("the object's namespace %q is not the request's, %q", meta.Namespace, c.namespace))
	}
	if meta.Name != c.name {
		return apierrors.NewBadRequest(fmt.Sprintf("the object's name %q is not the request's, %q", meta.Name, c.name))
	}
	var stored metav1.ObjectMeta
	if live != nil {
		stored = *live.GetObjectMeta().(*metav1.ObjectMeta)
		meta.GenerateName = stored.GenerateName
	}
	if c.verb != verbCreate {
		switch otherUID := meta.UID != "" && meta.UID != stored.UID; {
		case live != nil && meta.ResourceVersion != "" && meta.ResourceVersion != stored.ResourceVersion:
			return c.conflict(errModified)
		case otherUID && live != nil && c.verb == verbPatch:
			return c.invalid(field.ErrorList{field.Invalid(field.NewPath("metadata", "uid"), meta.UID, "field is immutable")})
		case otherUID:
			return c.conflict(fmt.Errorf("its uid is %q, not %q", stored.UID, meta.UID))
		case live != nil && stored.DeletionTimestamp == nil && meta.DeletionTimestamp != nil:
			return c.invalid(field.ErrorList{field.Invalid(field.NewPath("metadata", "deletionTimestamp"), meta.DeletionTimestamp, "only a deletion sets it")})
		}
	}
	meta.Namespace, meta.SelfLink = c.namespace, "" //nolint:staticcheck // it is cleared because it is obsolete
	meta.UID, meta.ResourceVersion, meta.Generation = stored.UID, stored.ResourceVersion, stored.Generation
	meta.CreationTimestamp, meta.DeletionTimestamp = stored.CreationTimestamp, stored.DeletionTimestamp
	meta.DeletionGracePeriodSeconds = stored.DeletionGracePeriodSeconds
	return nil
}

// withoutStatus returns a shallow copy that has only what clients write.
func withoutStatus(obj api.Object) api.Object {
	obj = shallowCopy(obj)
	if status := reflect.ValueOf(obj).Elem().FieldByName("Status"); status.IsValid() {
		status.SetZero()
	}
	return obj
}

// sameContent ignores when each manager last wrote.
func sameContent(a, b api.Object) bool {
	encode := func(obj api.Object) ([]byte, error) {
		obj = shallowCopy(obj)
		entries := slices.Clone(obj.GetManagedFields())
		for i := range entries {
			entries[i].Time = nil
		}
		slices.SortFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
			return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Subresource, b.Subresource))
		})
		obj.SetManagedFields(entries)
		return json.Marshal(obj, encoding)
	}
	first, firstErr := encode(a)
	second, secondErr := encode(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

func (c *call) writeResult(result fsm.Result, old fsm.Record) error {
	record, err := c.reveal(result.Record)
	if err != nil {
		return err
	}
	obj := c.show(record)
	if c.dryRun {
		// The version that it would have had will go to some other change.
		if obj.SetResourceVersion(""); old != nil {
			obj.SetResourceVersion(old.Object().GetResourceVersion())
		}
	}
	switch {
	case c.sub == "scale":
		return c.writeObject(http.StatusOK, scaleOf(obj))
	case result.Created:
		return c.writeObject(http.StatusCreated, c.single(obj))
	}
	return c.writeObject(http.StatusOK, c.single(obj))
}
