// Package manifest reads the files that people write: objects in YAML or JSON, and inventories.
// Every error names the file, the line, the field and the cause.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

// Limits on one file. docs/limits.md lists them.
const (
	MaxFileBytes  = 256 << 20
	MaxYAMLBytes  = 64 << 20 // YAML takes several times the memory of JSON to parse
	MaxDepth      = 64
	MaxAliasBytes = 64 << 20 // what aliases stand for, written out

	maxProblems = 20 // that one error lists
)

// Document is one object, and where it was written.
type Document struct {
	Object api.Object
	Kind   api.Kind
	File   string
	Line   int

	slips []error
}

// String names the document for a message, as in `app.yaml:12: Workload "web"`.
func (d Document) String() string {
	if d.Object.GetName() == "" {
		return fmt.Sprintf("%s:%d: %s", d.File, d.Line, d.Kind)
	}
	return fmt.Sprintf("%s:%d: %s %.80q", d.File, d.Line, d.Kind, d.Object.GetName())
}

// reader gathers the documents and the errors of a set of files.
type reader struct {
	decoder
	namespace string
	file      string
	documents []Document
	seen      map[identity]int // indexes into documents
	errs      []error
}

type identity struct {
	kind            api.Kind
	namespace, name string
}

func newReader(namespace string) *reader {
	return &reader{fields: map[reflect.Type]*structFields{}, namespace: namespace, seen: map[identity]int{}}
}

// Read returns the objects in files, directories and "-" (stdin): in order, defaulted and valid, or none.
// An object that names no namespace gets the given one.
func Read(paths []string, stdin io.Reader, namespace string) ([]Document, error) {
	files, err := expand(paths)
	if err != nil {
		return nil, err
	}
	r := newReader(cmp.Or(namespace, api.DefaultNamespace))
	for _, file := range files {
		for _, root := range r.load(file, stdin) {
			r.object(&root, metav1.TypeMeta{})
		}
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return r.documents, nil
}

func (r *reader) err() error {
	if len(r.errs) > maxProblems {
		r.errs = append(r.errs[:maxProblems], errors.New("and more"))
	}
	return errors.Join(r.errs...)
}

func (r *reader) reportf(line int32, format string, args ...any) {
	r.errs = append(r.errs, fmt.Errorf("%s:%d: %s", r.file, line, fmt.Sprintf(format, args...)))
}

// flush reports the decoder's problems, and whether there were any.
func (r *reader) flush(prefix string) bool {
	problems := r.problems
	for _, p := range problems {
		r.reportf(p.line, "%s%s", prefix, p.message)
	}
	r.problems = nil
	return len(problems) > 0
}

func textOf(n *node, keys ...string) string {
	for _, key := range keys {
		if n = n.get(key); n == nil || n.isNull() {
			return ""
		}
	}
	return n.text
}

// object reads an object or a list of them. The items of a typed list may leave their type to it.
func (r *reader) object(n *node, implied metav1.TypeMeta) {
	if len(r.errs) > maxProblems {
		return
	}
	if n.kind == list {
		for i := range n.content {
			r.object(&n.content[i], implied)
		}
		return
	}
	if n.kind != mapping {
		r.reportf(n.line, "a document must be a mapping with apiVersion, kind, metadata and spec")
		return
	}
	kind, version := cmp.Or(textOf(n, "kind"), implied.Kind), cmp.Or(textOf(n, "apiVersion"), implied.APIVersion)
	itemKind, isList := strings.CutSuffix(kind, "List")
	switch resource := api.Kind(itemKind).Resource(); {
	case kind == "List":
		r.list(n, metav1.TypeMeta{})
	case resource.New == nil:
		r.reportf(cmp.Or(n.get("kind"), n).line, "kind: %s", unknownKind(kind))
	case version != resource.TypeMeta().APIVersion:
		r.reportf(cmp.Or(n.get("apiVersion"), n).line, "apiVersion: must be %s for a %s", resource.TypeMeta().APIVersion, kind)
	case isList:
		r.list(n, resource.TypeMeta())
	default:
		r.resource(n, resource)
	}
}

func unknownKind(kind string) string {
	var kinds []string
	for _, resource := range api.Resources {
		kinds = append(kinds, string(resource.Kind))
	}
	if kind == "" {
		return "is missing; write one of " + strings.Join(kinds, ", ")
	}
	if instead, known := kubernetesKinds[kind]; known {
		return fmt.Sprintf("berth has no %s; %s%s", kind, instead, seeKubernetes)
	}
	if near := nearest(kind, kinds); near != "" {
		return fmt.Sprintf("unknown kind %q; did you mean %q?", kind, near)
	}
	return fmt.Sprintf("unknown kind %.80q; berth has %s", kind, strings.Join(kinds, ", "))
}

func (r *reader) list(n *node, implied metav1.TypeMeta) {
	var header struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta `json:"metadata"`
		Items    node            `json:"items"`
	}
	r.decode(n, reflect.ValueOf(&header).Elem())
	if items := &header.Items; r.flush("") || items.line == 0 {
		return
	} else if items.kind != list {
		r.reportf(items.line, "items: must be a list of objects")
	} else {
		r.object(items, implied)
	}
}

func (r *reader) resource(n *node, resource api.Resource) {
	obj := resource.New()
	r.secret = resource.Kind == api.KindSecret
	r.decode(n, reflect.ValueOf(obj).Elem())
	obj.GetObjectKind().SetGroupVersionKind(resource.GroupVersionKind())
	obj.SetManagedFields(nil)
	if resource.Namespaced {
		obj.SetNamespace(cmp.Or(obj.GetNamespace(), r.namespace))
	} else {
		obj.SetNamespace("")
	}
	if len(r.problems) == 0 {
		api.Default(obj)
		r.locate(n, api.Validate(obj))
	}
	id := identity{resource.Kind, obj.GetNamespace(), obj.GetName()}
	if i, twice := r.seen[id]; twice {
		first := r.documents[i]
		r.failf(n.line, "metadata.name: duplicate of the one at %s:%d; rename or remove one of them", first.File, first.Line)
	}
	if len(r.problems) == 0 {
		r.seen[id] = len(r.documents)
		r.documents = append(r.documents, Document{obj, resource.Kind, r.file, int(n.line), r.slipsOf(n, obj)})
	} else if id.name == "" {
		r.flush(string(id.kind) + ": ")
	} else {
		r.flush(fmt.Sprintf("%s %.80q: ", id.kind, id.name))
	}
}

// locate gives each validation error the line of its field, or of the nearest one that was written.
func (r *reader) locate(root *node, errs field.ErrorList) {
	for _, err := range errs {
		line, n := root.line, root
		for path := "." + err.Field; path != ""; {
			key, value, rest := n.descend(path)
			if value == nil {
				break
			}
			line, n, path = key.line, value, rest
		}
		// Errors in labels name the map, and the key or value at fault.
		for key, value := range n.entries {
			if bad, _ := err.BadValue.(string); bad != "" && (key.text == bad || value.text == bad) {
				line = key.line
				break
			}
		}
		r.failf(line, "%.200s: %s", err.Field, err.ErrorBody())
	}
}

// descend follows the first part of a path such as ".ports[0].name". An item of a list is its own key.
func (n *node) descend(path string) (key, value *node, rest string) {
	if n.kind == list {
		digits, rest, _ := strings.Cut(strings.TrimPrefix(path, "["), "]")
		if i, err := strconv.Atoi(digits); err == nil && 0 <= i && i < len(n.content) {
			return &n.content[i], &n.content[i], rest
		}
	}
	for key, value := range n.entries {
		if rest, ok := strings.CutPrefix(path, "["+key.text+"]"); ok {
			return key, value, rest
		}
		if rest, ok := strings.CutPrefix(path, "."+key.text); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return key, value, rest
		}
	}
	return nil, nil, ""
}
