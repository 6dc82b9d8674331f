package apiserver

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	kubejson "sigs.k8s.io/json"

	"berth.dev/berth/api"
)

var typeConverter = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	all, err := schemas()
	if err != nil {
		return nil, err
	}
	return managedfields.NewTypeConverter(all, false)
})

func (c *call) fieldManager() (*managedfields.FieldManager, error) {
	converter, err := typeConverter()
	if err != nil {
		return nil, err
	}
	kind := c.resource.GroupVersionKind()
	return managedfields.NewDefaultCRDFieldManager(converter, oneVersion{}, oneVersion{}, oneVersion{}, kind, kind.GroupVersion(), c.sub, nil)
}

// managerName is the fieldManager parameter, or else the program in the User-Agent.
// It is not a name if it only tells which library made the request.
func (c *call) managerName() (manager string, named bool) {
	if manager := c.query.Get("fieldManager"); manager != "" {
		return manager, true
	}
	program, _, _ := strings.Cut(c.r.UserAgent(), "/")
	program = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, program)
	program = program[:min(len(program), metavalidation.FieldManagerMaxLength)]
	return cmp.Or(program, "unknown"), program != "" && program != "berth" && program != "Go-http-client"
}

// recordOwnership gives the caller the fields in which obj differs from live. It costs more than the rest
// of a write, so an object that no named manager created has no owners until its first server-side apply.
func (c *call) recordOwnership(obj, live api.Object) error {
	manager, named := c.managerName()
	tracked := live == nil && named || live != nil && len(live.GetManagedFields()) > 0
	if !tracked && len(obj.GetManagedFields()) == 0 {
		return nil
	}
	fields, err := c.fieldManager()
	if err != nil {
		return err
	}
	before, beforeErr := c.toUnstructured(live)
	after, afterErr := c.toUnstructured(obj)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return c.malformed(err)
	}
	updated, err := fields.Update(before, after, manager)
	if err != nil {
		return c.malformed(err)
	}
	obj.SetManagedFields(updated.(*unstructured.Unstructured).GetManagedFields())
	return nil
}

// serverSideApply merges a manager's configuration into live, which may be nil.
func (c *call) serverSideApply(live api.Object, p patch) (api.Object, error) {
	fields, err := c.fieldManager()
	if err != nil {
		return nil, err
	}
	before, beforeErr := c.toUnstructured(live)
	config, configErr := parseUnstructured(p.data)
	if err := errors.Join(beforeErr, configErr); err != nil {
		return nil, c.malformed(err)
	}
	if kind := c.resource.GroupVersionKind(); config.GroupVersionKind() != kind {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch must have kind %s and apiVersion %s", kind.Kind, kind.GroupVersion()))
	}
	manager, _ := c.managerName()
	merged, err := fields.Apply(before, config, manager, p.force)
	if _, isRefusal := errors.AsType[*apierrors.StatusError](err); isRefusal {
		return nil, err
	} else if err != nil {
		return nil, c.malformed(err)
	}
	data, err := json.Marshal(merged.(*unstructured.Unstructured).Object, encoding)
	switch {
	case err != nil:
		return nil, c.malformed(err)
	case len(data) > MaxBody:
		return nil, errTooLarge
	}
	obj := c.resource.New()
	return obj, c.decodeJSON(data, obj)
}

// toUnstructured returns an empty object for nil.
func (c *call) toUnstructured(obj api.Object) (*unstructured.Unstructured, error) {
	if obj == nil {
		return empty(c.resource.GroupVersionKind()), nil
	}
	data, err := json.Marshal(obj, encoding)
	if err != nil {
		return nil, err
	}
	return parseUnstructured(data)
}

// parseUnstructured leaves out the status, which no client owns.
func parseUnstructured(data []byte) (*unstructured.Unstructured, error) {
	parsed := new(unstructured.Unstructured)
	err := kubejson.UnmarshalCaseSensitivePreserveInts(data, &parsed.Object)
	delete(parsed.Object, "status")
	return parsed, err
}

func empty(kind schema.GroupVersionKind) *unstructured.Unstructured {
	obj := new(unstructured.Unstructured)
	obj.SetGroupVersionKind(kind)
	return obj
}

// oneVersion is what the field manager needs of a scheme, where each kind has one version and gets its defaults later.
type oneVersion struct{}

func (oneVersion) New(kind schema.GroupVersionKind) (runtime.Object, error) { return empty(kind), nil }
func (oneVersion) Default(runtime.Object)                                   {}
func (oneVersion) Convert(_, _, _ any) error                                { return errors.ErrUnsupported }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}
