package apiserver

import (
	"encoding/json/v2"
	"errors"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	kubejson "sigs.k8s.io/json"
	smd "sigs.k8s.io/structured-merge-diff/v7/typed"

	"berth.dev/berth/api"
)

// mergeable is an object as the field manager works on it: maps, with no status, which no client owns.
// Its owners stay typed, since turning them into maps and back costs more than working them out.
type mergeable struct {
	*unstructured.Unstructured
	owners []metav1.ManagedFieldsEntry
}

func (m *mergeable) GetManagedFields() []metav1.ManagedFieldsEntry       { return m.owners }
func (m *mergeable) SetManagedFields(owners []metav1.ManagedFieldsEntry) { m.owners = owners }

func (m *mergeable) DeepCopyObject() runtime.Object {
	return &mergeable{m.DeepCopy(), slices.Clone(m.owners)}
}

func emptyMergeable(kind schema.GroupVersionKind) *mergeable {
	m := &mergeable{Unstructured: new(unstructured.Unstructured)}
	m.SetGroupVersionKind(kind)
	return m
}

// mergeableOf returns an empty one for nil.
func (c *call) mergeableOf(obj api.Object) (*mergeable, error) {
	if obj == nil {
		return emptyMergeable(c.resource.GroupVersionKind()), nil
	}
	bare := withoutStatus(obj)
	bare.SetManagedFields(nil)
	data, err := json.Marshal(bare, unordered)
	if err != nil {
		return nil, err
	}
	m := &mergeable{new(unstructured.Unstructured), obj.GetManagedFields()}
	err = kubejson.UnmarshalCaseSensitivePreserveInts(data, &m.Object)
	delete(m.Object, "status")
	return m, err
}

// objectOf undoes mergeableOf.
func (c *call) objectOf(m *mergeable) (api.Object, error) {
	data, err := json.Marshal(m.Object, unordered)
	switch {
	case err != nil:
		return nil, c.malformed(err)
	case len(data)+(&metav1.ObjectMeta{ManagedFields: m.owners}).Size() > MaxBody:
		return nil, ErrTooLarge
	}
	obj := c.resource.New()
	err = c.decodeJSON(data, obj)
	obj.SetManagedFields(m.owners)
	return obj, err
}

// mergeableConverter gives mergeables the types of the OpenAPI schemas.
type mergeableConverter struct{ managedfields.TypeConverter }

var typeConverter = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	all, err := schemas()
	if err != nil {
		return nil, err
	}
	converter, err := managedfields.NewTypeConverter(all, false)
	return mergeableConverter{converter}, err
})

func (c mergeableConverter) ObjectToTyped(obj runtime.Object, options ...smd.ValidationOptions) (*smd.TypedValue, error) {
	if m, ok := obj.(*mergeable); ok {
		obj = m.Unstructured
	}
	return c.TypeConverter.ObjectToTyped(obj, options...)
}

func (c mergeableConverter) TypedToObject(value *smd.TypedValue) (runtime.Object, error) {
	obj, err := c.TypeConverter.TypedToObject(value)
	if err != nil {
		return nil, err
	}
	return &mergeable{Unstructured: obj.(*unstructured.Unstructured)}, nil
}

// oneVersion is what the field manager needs of a scheme, where each kind has one version and gets its defaults later.
type oneVersion struct{}

func (oneVersion) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	return emptyMergeable(kind), nil
}
func (oneVersion) Default(runtime.Object)    {}
func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}
