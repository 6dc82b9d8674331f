package client

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

// Applied says what Apply did.
type Applied string

// The results of Apply.
const (
	Created    Applied = "created"
	Configured Applied = "configured"
	Unchanged  Applied = "unchanged"
)

// applyAttempts bounds how often Apply starts again, after a race with another writer or an unknown outcome.
const applyAttempts = 4

// Apply creates an object, or brings the stored one in line with it. Its spec or data replaces
// what is there, and the fields of a Node's spec are added. Its labels and annotations replace those of
// the last Apply, and leave any others.
func (c *Client) Apply(ctx context.Context, obj api.Object, options ...Option) (Applied, error) {
	var doubted Applied // what an attempt with an unknown outcome would have done
	for attempt := 1; ; attempt++ {
		applied, err := c.applyOnce(ctx, obj, options)
		switch {
		case err == nil && applied == Unchanged && doubted != "":
			return doubted, nil
		case err == nil:
			return applied, nil
		case obj.GetName() == "":
			return "", err // each attempt would create another object
		case IsOutcomeUnknown(err):
			doubted = applied
		}
		raced := apierrors.IsAlreadyExists(err) || applied == Configured && apierrors.IsNotFound(err)
		if attempt < applyAttempts && (raced || IsOutcomeUnknown(err)) {
			continue
		}
		if doubted != "" && !IsOutcomeUnknown(err) {
			return "", outcomeUnknown(err)
		}
		return "", err
	}
}

// applyOnce returns, with an error, what it was trying to do.
func (c *Client) applyOnce(ctx context.Context, obj api.Object, options []Option) (Applied, error) {
	kind, namespace, name := KindOf(obj), obj.GetNamespace(), obj.GetName()
	var current api.Object
	if name != "" {
		var err error
		if current, err = c.GetObject(ctx, kind, namespace, name); err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
	}
	if current == nil {
		_, err := c.Create(ctx, withAppliedMarks(obj), options...)
		return Created, err
	}

	before, err := editableOf(current)
	if err != nil {
		return "", err
	}
	wanted, err := editableOf(obj)
	if err != nil {
		return "", err
	}
	patch, err := json.Marshal(before.patchTo(wanted, kind))
	if err != nil {
		return "", err
	}
	patched := kind.Resource().New()
	if err := c.callObject(ctx, kind, namespace, name, patchRequest(types.JSONPatchType, patch, options), patched); err != nil {
		return Configured, err
	}
	after, err := editableOf(patched)
	if reflect.DeepEqual(before.withoutRecord(), after.withoutRecord()) {
		return Unchanged, err
	}
	return Configured, err
}

// withAppliedMarks is a shallow copy of a new object, which records its labels and annotations as applied.
func withAppliedMarks(obj api.Object) api.Object {
	copied := KindOf(obj).Resource().New()
	reflect.ValueOf(copied).Elem().Set(reflect.ValueOf(obj).Elem())
	copied.SetAnnotations(api.Marks{}.Apply(api.Marks{Labels: obj.GetLabels(), Annotations: obj.GetAnnotations()}).Annotations)
	return copied
}

type members map[string]json.RawMessage

// editable is the part of any object that Apply sets.
type editable struct {
	Metadata   api.Marks `json:"metadata"`
	Spec       members   `json:"spec"`
	Data       members   `json:"data"`
	StringData members   `json:"stringData"`
	Type       string    `json:"type"`
	Immutable  *bool     `json:"immutable"`
}

func editableOf(obj api.Object) (e editable, err error) {
	data, err := json.Marshal(obj)
	if err != nil {
		return e, err
	}
	err = json.Unmarshal(data, &e)
	return e, err
}

// withoutRecord leaves out Apply's own annotation, a change to which is no news.
func (e editable) withoutRecord() editable {
	annotations := map[string]string{}
	maps.Copy(annotations, e.Metadata.Annotations)
	delete(annotations, api.AppliedAnnotation)
	e.Metadata.Annotations = annotations
	return e
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// patchTo returns a JSON patch. Unlike a replace, it does not conflict with changes of status.
func (e editable) patchTo(wanted editable, kind api.Kind) []operation {
	patch := []operation{}
	marks := e.Metadata.Apply(wanted.Metadata)
	patch = appendChanges(patch, "/metadata/labels", e.Metadata.Labels, marks.Labels)
	patch = appendChanges(patch, "/metadata/annotations", e.Metadata.Annotations, marks.Annotations)
	switch kind {
	case api.KindWorkload, api.KindCommit, api.KindRevocation:
		patch = append(patch, operation{"add", "/spec", wanted.Spec})
	case api.KindNode:
		patch = appendMembers(patch, "/spec", e.Spec, wanted.Spec)
	case api.KindSecret:
		patch = append(patch, operation{"add", "/data", wanted.Data}, operation{"add", "/stringData", wanted.StringData},
			operation{"add", "/type", wanted.Type}, operation{"add", "/immutable", wanted.Immutable})
	}
	return patch
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// appendChanges leaves alone the keys that stay as they are, which someone else may be changing.
func appendChanges(patch []operation, path string, current, wanted map[string]string) []operation {
	changed := maps.Clone(wanted)
	for key, value := range current {
		if next, kept := wanted[key]; !kept {
			// To remove a key that has just gone would fail.
			at := path + "/" + pointerEscaper.Replace(key)
			patch = append(patch, operation{"add", at, ""}, operation{"remove", at, nil})
		} else if next == value {
			delete(changed, key)
		}
	}
	return appendMembers(patch, path, current, changed)
}

func appendMembers[V any](patch []operation, path string, current, wanted map[string]V) []operation {
	if current == nil && len(wanted) > 0 {
		return append(patch, operation{"add", path, wanted})
	}
	for key, value := range wanted {
		patch = append(patch, operation{"add", path + "/" + pointerEscaper.Replace(key), value})
	}
	return patch
}
