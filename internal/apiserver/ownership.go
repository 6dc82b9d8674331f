package apiserver

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"berth.dev/berth/api"
)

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
	if live != nil || len(obj.GetManagedFields()) > 0 {
		return c.updateOwners(obj, live, manager)
	}
	// Sorted, so that equal maps have one outline.
	data, err := json.Marshal(obj, encoding)
	if err != nil {
		return c.malformed(err)
	}
	outline, err := outlineOf(data)
	if err != nil {
		return c.malformed(err)
	}
	if obj.SetManagedFields(c.shapes.owners(outline, manager)); obj.GetManagedFields() == nil {
		err = c.updateOwners(obj, nil, manager)
		c.shapes.remember(outline, obj.GetManagedFields())
	}
	return err
}

func (c *call) updateOwners(obj, live api.Object, manager string) error {
	fields, err := c.fieldManager()
	if err != nil {
		return err
	}
	before, beforeErr := c.mergeableOf(live)
	after, afterErr := c.mergeableOf(obj)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return c.malformed(err)
	}
	updated, err := fields.Update(before, after, manager)
	if err != nil {
		return c.malformed(err)
	}
	obj.SetManagedFields(updated.(*mergeable).owners)
	return nil
}

// serverSideApply merges a manager's configuration into live, which may be nil.
func (c *call) serverSideApply(live api.Object, p patch) (api.Object, error) {
	fields, err := c.fieldManager()
	if err != nil {
		return nil, err
	}
	before, err := c.mergeableOf(live)
	if err != nil {
		return nil, err
	}
	config := &unstructured.Unstructured{Object: maps.Clone(p.members)}
	delete(config.Object, "status")
	if kind := c.resource.GroupVersionKind(); config.GroupVersionKind() != kind {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the patch must have kind %s and apiVersion %s", kind.Kind, kind.GroupVersion()))
	}
	// The library refuses them too, but it would log those that are malformed, and then ignore them.
	if metadata, _ := config.Object["metadata"].(map[string]any); metadata["managedFields"] != nil {
		return nil, apierrors.NewBadRequest("metadata.managedFields must be nil")
	}
	manager, _ := c.managerName()
	if merged := c.applySameFields(fields, before, config, manager); merged != nil {
		return c.objectOf(merged)
	}
	merged, err := fields.Apply(before, config, manager, p.force)
	if _, isRefusal := errors.AsType[*apierrors.StatusError](err); isRefusal {
		return nil, err
	} else if err != nil {
		return nil, c.malformed(err)
	}
	return c.objectOf(merged.(*mergeable))
}

// applySameFields is a short cut for a manager that sets the same fields as last time, and otherwise returns nil.
// Half of an apply is the search for the fields that it no longer sets, which the library skips if it had none.
func (c *call) applySameFields(fields *managedfields.FieldManager, live *mergeable, config *unstructured.Unstructured, manager string) *mergeable {
	own := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == c.sub
	}
	last := slices.IndexFunc(live.owners, own)
	if last < 0 {
		return nil
	}
	forgetful := &mergeable{live.Unstructured, slices.Clone(live.owners)}
	forgetful.owners[last].FieldsV1 = metav1.NewFieldsV1("{}")
	result, err := fields.Apply(forgetful, config, manager, false)
	if err != nil {
		return nil
	}
	merged := result.(*mergeable)
	if now := slices.IndexFunc(merged.owners, own); now < 0 || merged.owners[now].FieldsV1.GetRawString() != live.owners[last].FieldsV1.GetRawString() {
		return nil
	}
	return merged
}
