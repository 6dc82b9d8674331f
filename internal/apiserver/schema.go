package apiserver

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"reflect"
	"strings"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"berth.dev/berth/api"
)

const (
	schemaPrefix = "#/components/schemas/"
	kindKey      = "x-kubernetes-group-version-kind"
)

var scaleKind = autoscalingv1.SchemeGroupVersion.WithKind("Scale")

// schemas has the OpenAPI schema of every type that is served, by name. It is built on first use.
var schemas = sync.OnceValues(func() (map[string]*spec.Schema, error) {
	comments, err := typeComments()
	if err != nil {
		return nil, err
	}
	b := schemaBuilder{comments: comments, built: map[string]*spec.Schema{}}
	for _, resource := range api.Resources {
		b.addKind(reflect.TypeOf(resource.New()).Elem(), resource.GroupVersionKind())
	}
	b.addKind(reflect.TypeFor[autoscalingv1.Scale](), scaleKind)
	b.reference(reflect.TypeFor[metav1.ListMeta]())
	return b.built, nil
})

// typeComments has the description of each type under "", and of each of its fields under the JSON name.
func typeComments() (map[string]map[string]string, error) {
	comments := map[string]map[string]string{
		"TypeMeta":       metav1.TypeMeta{}.SwaggerDoc(),
		"ObjectMeta":     metav1.ObjectMeta{}.SwaggerDoc(),
		"OwnerReference": metav1.OwnerReference{}.SwaggerDoc(),
		"Condition":      metav1.Condition{}.SwaggerDoc(),
		"Namespace":      api.Namespace{}.SwaggerDoc(),
		"Secret":         api.Secret{}.SwaggerDoc(),
		"Event":          api.Event{}.SwaggerDoc(),
	}
	err := fs.WalkDir(api.Source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		source, err := api.Source.ReadFile(name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			if general, ok := declaration.(*ast.GenDecl); ok && general.Tok == token.TYPE {
				declared := general.Specs[0].(*ast.TypeSpec)
				comments[declared.Name.Name] = commentsOf(general.Doc, declared.Type)
			}
		}
		return nil
	})
	return comments, err
}

func commentsOf(doc *ast.CommentGroup, declared ast.Expr) map[string]string {
	oneLine := func(comment *ast.CommentGroup) string { return strings.Join(strings.Fields(comment.Text()), " ") }
	comments := map[string]string{"": oneLine(doc)}
	if structure, ok := declared.(*ast.StructType); ok {
		for _, field := range structure.Fields.List {
			if field.Tag != nil && field.Doc != nil {
				name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
				comments[name] = oneLine(field.Doc)
			}
		}
	}
	return comments
}

type schemaBuilder struct {
	comments map[string]map[string]string
	built    map[string]*spec.Schema
	// text, if set, gives the schema of each string type.
	text func(reflect.Type) *spec.Schema
}

// schemaName follows Kubernetes: the import path with its domain reversed, then the type.
func schemaName(t reflect.Type) string {
	if rest, ok := strings.CutPrefix(t.PkgPath(), "k8s.io/"); ok {
		return strings.ReplaceAll(path.Join("io.k8s", rest, t.Name()), "/", ".")
	}
	return "dev.berth." + api.Version + "." + t.Name()
}

func kindExtension(kind schema.GroupVersionKind) map[string]any {
	return map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind}
}

func (b schemaBuilder) addKind(t reflect.Type, kind schema.GroupVersionKind) {
	b.reference(t)
	b.built[schemaName(t)].AddExtension(kindKey, []any{kindExtension(kind)})
}

// reference builds the named schema of t. A bare $ref can have no description, so it is wrapped.
func (b schemaBuilder) reference(t reflect.Type) *spec.Schema {
	name := schemaName(t)
	if b.built[name] == nil {
		named := &spec.Schema{Description: b.comments[t.Name()][""]}
		b.built[name] = named
		if t == reflect.TypeFor[api.Quantity]() {
			named.OneOf = []spec.Schema{*spec.StringProperty(), *spec.Float64Property()}
		} else {
			named.Type = []string{"object"}
			b.addFields(named, t)
		}
	}
	return &spec.Schema{AllOf: []spec.Schema{*spec.RefSchema(schemaPrefix + name)}}
}

func (b schemaBuilder) addFields(object *spec.Schema, t reflect.Type) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case !field.IsExported() || name == "-":
			continue
		case name == "":
			b.addFields(object, field.Type)
			continue
		}
		property := b.of(field.Type).WithDescription(b.comments[t.Name()][name])
		if strategy := field.Tag.Get("patchStrategy"); strategy != "" {
			property.AddExtension("x-kubernetes-patch-strategy", strategy)
		}
		if key := field.Tag.Get("patchMergeKey"); key != "" {
			property.AddExtension("x-kubernetes-patch-merge-key", key)
		}
		object.SetProperty(name, *property)
		if options == "" {
			object.AddRequired(name)
		}
	}
}

func (b schemaBuilder) of(t reflect.Type) *spec.Schema {
	switch t {
	case reflect.TypeFor[metav1.Time](), reflect.TypeFor[metav1.MicroTime]():
		return spec.DateTimeProperty()
	case reflect.TypeFor[[]byte]():
		return spec.StrFmtProperty("byte")
	case reflect.TypeFor[metav1.FieldsV1]():
		return spec.MapProperty(nil)
	case reflect.TypeFor[api.Quantity]():
		return b.reference(t)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return b.of(t.Elem())
	case reflect.Struct:
		return b.reference(t)
	case reflect.Slice:
		return spec.ArrayProperty(b.of(t.Elem()))
	case reflect.Map:
		return spec.MapProperty(b.of(t.Elem()))
	case reflect.String:
		if b.text != nil {
			return b.text(t)
		}
		return spec.StringProperty()
	case reflect.Bool:
		return spec.BoolProperty()
	case reflect.Float64:
		return spec.Float64Property()
	case reflect.Int32:
		return spec.Int32Property()
	default:
		return spec.Int64Property()
	}
}
