package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

const (
	groupPath   = "/apis/" + api.GroupVersion
	tableAccept = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

// Resource is the set of types that a cluster serves.
type Resource interface {
	api.Workload | api.Task | api.Commit | api.Node | api.Revocation | api.Namespace | api.Secret | api.Event
}

func kindFor[T Resource]() api.Kind { return api.Kind(reflect.TypeFor[T]().Name()) }

// KindOf returns an object's kind, whether or not its TypeMeta is filled in.
func KindOf(obj api.Object) api.Kind { return api.Kind(reflect.TypeOf(obj).Elem().Name()) }

// ListOptions select the objects of a list or watch.
type ListOptions struct {
	// LabelSelector is such as "tier=web,zone in (a,b)".
	LabelSelector string
	// FieldSelector is such as "metadata.name=web" or, for tasks, "spec.node=n1".
	FieldSelector string
	// Limit, if above 0, bounds a page. Continue is from the page before.
	Limit    int64
	Continue string
	// ResourceVersion "0" lets any server answer a list from what it has, even with no leader.
	// A watch starts after the version given.
	ResourceVersion string

	// patient makes a watch wait for the cluster at its start too. It is for work that the cluster has accepted.
	patient bool
	// omitSpec leaves out the specs of Commits and Workloads, which may be large.
	omitSpec bool
}

func (o ListOptions) query() url.Values {
	query := url.Values{}
	for name, value := range map[string]string{
		"labelSelector": o.LabelSelector, "fieldSelector": o.FieldSelector,
		"continue": o.Continue, "resourceVersion": o.ResourceVersion,
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if o.omitSpec {
		query.Set(omitSpec.name, omitSpec.value)
	}
	if o.Limit > 0 {
		query.Set("limit", strconv.FormatInt(o.Limit, 10))
	}
	return query
}

// Option changes how a write is made. The zero Option changes nothing.
type Option struct{ name, value string }

// DryRun, if on, checks a write and returns its result, but stores nothing.
func DryRun(on bool) Option {
	if !on {
		return Option{}
	}
	return Option{"dryRun", metav1.DryRunAll}
}

// FieldManager names the owner of the fields that a write sets. A server-side apply needs one.
func FieldManager(name string) Option { return Option{"fieldManager", name} }

// Force lets a server-side apply take fields from their owners.
func Force() Option { return Option{"force", "true"} }

var omitSpec = Option{"omitSpec", "true"}

func writeQuery(options []Option) url.Values {
	query := url.Values{"fieldValidation": {metav1.FieldValidationStrict}}
	for _, option := range options {
		if option.name != "" {
			query.Set(option.name, option.value)
		}
	}
	return query
}

// collectionPath addresses the objects of a kind in one namespace, or in all for "".
func collectionPath(kind api.Kind, namespace string) (string, error) {
	resource := kind.Resource()
	if resource.New == nil {
		return "", fmt.Errorf("berth has no kind %q", kind)
	}
	if strings.Contains(namespace, "/") {
		return "", apierrors.NewBadRequest(fmt.Sprintf("%q is not the name of a namespace", namespace))
	}
	path := groupPath
	if resource.Group == "" {
		path = "/api/" + api.Version
	}
	if resource.Namespaced && namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	return path + "/" + resource.Plural, nil
}

// objectPath refuses a name that would address the whole collection, or a part of an object.
func (c *Client) objectPath(kind api.Kind, namespace, name string) (string, error) {
	if name == "" || strings.Contains(name, "/") {
		return "", apierrors.NewBadRequest(fmt.Sprintf("%q is not the name of a %s", name, kind))
	}
	path, err := collectionPath(kind, cmp.Or(namespace, c.Namespace()))
	return path + "/" + url.PathEscape(name), err
}

// callObject sends r to an object, or to the part of it that r.path names.
func (c *Client) callObject(ctx context.Context, kind api.Kind, namespace, name string, r *request, out any) error {
	path, err := c.objectPath(kind, namespace, name)
	if err != nil {
		return err
	}
	r.path = path + r.path
	return c.call(ctx, r, out)
}

func (c *Client) callList(ctx context.Context, kind api.Kind, namespace, accept string, options ListOptions, out any) error {
	path, err := collectionPath(kind, namespace)
	if err != nil {
		return err
	}
	return c.call(ctx, &request{method: http.MethodGet, path: path, query: options.query(), accept: accept}, out)
}

// result returns value, or on an error the zero value.
func result[T any](value T, err error) (T, error) {
	if err != nil {
		var zero T
		return zero, err
	}
	return value, nil
}

// Get returns one object.
func (c *Client) Get[T Resource](ctx context.Context, namespace, name string) (*T, error) {
	obj := new(T)
	return result(obj, c.callObject(ctx, kindFor[T](), namespace, name, &request{method: http.MethodGet}, obj))
}

// GetObject is Get for a kind that is known only at run time.
func (c *Client) GetObject(ctx context.Context, kind api.Kind, namespace, name string) (api.Object, error) {
	var data json.RawMessage
	if err := c.callObject(ctx, kind, namespace, name, &request{method: http.MethodGet}, &data); err != nil {
		return nil, err
	}
	return decodeObject(kind, data)
}

func decodeObject(kind api.Kind, data []byte) (api.Object, error) {
	obj := kind.Resource().New()
	return result(obj, json.Unmarshal(data, obj))
}

// List returns the objects that options select, and the version from which to watch them.
func (c *Client) List[T Resource](ctx context.Context, namespace string, options ListOptions) (*api.List[T], error) {
	list := new(api.List[T])
	return result(list, c.callList(ctx, kindFor[T](), namespace, "", options, list))
}

// ListObjects is List for a kind that is known only at run time.
func (c *Client) ListObjects(ctx context.Context, kind api.Kind, namespace string, options ListOptions) (*api.List[api.Object], error) {
	var raw api.List[json.RawMessage]
	if err := c.callList(ctx, kind, namespace, "", options, &raw); err != nil {
		return nil, err
	}
	list := &api.List[api.Object]{TypeMeta: raw.TypeMeta, ListMeta: raw.ListMeta, Items: make([]api.Object, len(raw.Items))}
	for i, item := range raw.Items {
		var err error
		if list.Items[i], err = decodeObject(kind, item); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// GetTable returns one object as the server prints it. See ListTable.
func (c *Client) GetTable(ctx context.Context, kind api.Kind, namespace, name string) (*metav1.Table, error) {
	table := new(metav1.Table)
	return result(table, c.callObject(ctx, kind, namespace, name, &request{method: http.MethodGet, accept: tableAccept}, table))
}

// ListTable returns objects as the server prints them. Every cell is a string, columns with a priority
// above 0 are for wide output, and each row's Object.Raw is a metav1.PartialObjectMetadata.
func (c *Client) ListTable(ctx context.Context, kind api.Kind, namespace string, options ListOptions) (*metav1.Table, error) {
	table := new(metav1.Table)
	return result(table, c.callList(ctx, kind, namespace, tableAccept, options, table))
}

// Create stores a new object, and returns it as stored. A Commit with a name is
// sent again until its outcome is known, since its name is its identity.
func (c *Client) Create[O api.Object](ctx context.Context, obj O, options ...Option) (O, error) {
	kind := KindOf(obj)
	path, err := collectionPath(kind, cmp.Or(obj.GetNamespace(), c.Namespace()))
	if err != nil {
		return result(obj, err)
	}
	r := &request{method: http.MethodPost, path: path, repeatable: kind == api.KindCommit && obj.GetName() != ""}
	return c.write(ctx, r, obj, options)
}

// Replace stores an object over the one with its resourceVersion, and fails with a conflict if that has changed.
func (c *Client) Replace[O api.Object](ctx context.Context, obj O, options ...Option) (O, error) {
	path, err := c.objectPath(KindOf(obj), obj.GetNamespace(), obj.GetName())
	if err != nil {
		return result(obj, err)
	}
	r := &request{method: http.MethodPut, path: path, repeatable: obj.GetResourceVersion() != ""}
	stored, err := c.write(ctx, r, obj, options)
	if r.inDoubt && refused(err) {
		// The write that it conflicts with may be our own first attempt.
		return stored, outcomeUnknown(err)
	}
	return stored, err
}

func (c *Client) write[O api.Object](ctx context.Context, r *request, obj O, options []Option) (stored O, err error) {
	if r.body, err = json.Marshal(obj); err != nil {
		return stored, err
	}
	r.query = writeQuery(options)
	stored = KindOf(obj).Resource().New().(O)
	return result(stored, c.call(ctx, r, stored))
}

// Patch changes part of an object. The type is a merge, JSON, strategic merge or server-side apply patch.
func (c *Client) Patch[T Resource](ctx context.Context, namespace, name string, patchType types.PatchType, patch []byte, options ...Option) (*T, error) {
	obj := new(T)
	return result(obj, c.callObject(ctx, kindFor[T](), namespace, name, patchRequest(patchType, patch, options), obj))
}

func patchRequest(patchType types.PatchType, patch []byte, options []Option) *request {
	return &request{method: http.MethodPatch, query: writeQuery(options), contentType: string(patchType), body: patch}
}

// Delete asks for an object to be removed. It may remain for a while, with a deletionTimestamp.
// With a UID among the preconditions, the request is sent again until its outcome is known.
func (c *Client) Delete[T Resource](ctx context.Context, namespace, name string, options metav1.DeleteOptions) error {
	return c.DeleteObject(ctx, kindFor[T](), namespace, name, options)
}

// DeleteObject is Delete for a kind that is known only at run time.
func (c *Client) DeleteObject(ctx context.Context, kind api.Kind, namespace, name string, options metav1.DeleteOptions) error {
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	r := &request{method: http.MethodDelete, body: body, repeatable: options.Preconditions != nil && options.Preconditions.UID != nil}
	err = c.callObject(ctx, kind, namespace, name, r, nil)
	switch {
	case r.inDoubt && apierrors.IsNotFound(err):
		return nil
	case r.inDoubt && refused(err):
		return outcomeUnknown(err)
	}
	return err
}
