package apiserver

import (
	"net/http"
	"reflect"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"berth.dev/berth/api"
)

const openAPIPrefix = "/openapi/v3"

// document is a part of an OpenAPI document.
type document map[string]any

func (c *call) openAPIIndex() error {
	paths := document{}
	for _, prefix := range []string{corePrefix, groupPrefix} {
		paths[prefix[1:]] = document{"serverRelativeURL": openAPIPrefix + prefix}
	}
	return writeJSON(c.w, http.StatusOK, document{"paths": paths})
}

// openAPIV2 describes nothing. kubectl reads it before it sends a List, whose items it then leaves the server to validate.
func (c *call) openAPIV2() error {
	if !strings.Contains(c.r.Header.Get("Accept"), "+protobuf") {
		return writeJSON(c.w, http.StatusOK, document{"swagger": "2.0", "info": document{"title": "berth", "version": api.Version}, "paths": document{}})
	}
	data, err := proto.Marshal(&openapiv2.Document{Swagger: "2.0", Info: &openapiv2.Info{Title: "berth", Version: api.Version}, Paths: new(openapiv2.Paths)})
	if err == nil {
		writeEncoded(c.w, http.StatusOK, "application/com.github.proto-openapi.spec.v2.v1.0+protobuf", data)
	}
	return err
}

func (c *call) openAPI(group string) error {
	all, err := schemas()
	if err != nil {
		return err
	}
	paths := map[string]document{}
	for _, t := range c.described(group) {
		for verb := range c.routes[t.path()] {
			t.verb = verb
			describeOperation(paths, t)
		}
	}
	return writeJSON(c.w, http.StatusOK, document{
		"openapi":    "3.0.0",
		"info":       document{"title": "berth", "version": api.Version},
		"paths":      paths,
		"components": document{"schemas": all},
	})
}

var (
	writeParameters = []string{"dryRun", "fieldManager", "fieldValidation"}
	operations      = map[string]struct {
		method, action string
		onObject       bool
		parameters     []string
	}{
		verbGet:    {"get", "get", true, []string{"resourceVersion"}},
		verbCreate: {"post", "post", false, writeParameters},
		verbUpdate: {"put", "put", true, writeParameters},
		verbPatch:  {"patch", "patch", true, append([]string{"force"}, writeParameters...)},
		verbDelete: {"delete", "delete", true, []string{"dryRun", "gracePeriodSeconds", "propagationPolicy"}},
		verbDeleteAll: {"delete", "deletecollection", false, []string{
			"dryRun", "gracePeriodSeconds", "propagationPolicy", "labelSelector", "fieldSelector",
		}},
		verbList: {"get", "list", false, []string{
			"labelSelector", "fieldSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch",
			"watch", "allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds",
		}},
	}
)

func describeOperation(paths map[string]document, t target) {
	operation, ok := operations[t.verb]
	if !ok {
		return // a watch is a list with a parameter
	}
	var parameters []document
	for _, name := range operation.parameters {
		parameters = append(parameters, document{"name": name, "in": "query", "schema": spec.StringProperty()})
	}
	segment := func(name string) string {
		parameters = append(parameters, document{"name": name, "in": "path", "required": true, "schema": spec.StringProperty()})
		return "/{" + name + "}"
	}
	path := prefixOf(t.resource.Group)
	if t.resource.Namespaced {
		path += "/namespaces" + segment("namespace")
	}
	path += "/" + t.resource.Plural
	if operation.onObject {
		path = strings.TrimSuffix(path+segment("name")+"/"+t.sub, "/")
	}

	kind, goType := t.resource.GroupVersionKind(), reflect.TypeOf(t.resource.New()).Elem()
	if t.sub == "scale" {
		kind, goType = scaleKind, reflect.TypeFor[autoscalingv1.Scale]()
	}
	object := spec.RefSchema(schemaPrefix + schemaName(goType))
	described := document{
		kindKey:               kindExtension(kind),
		"x-kubernetes-action": operation.action,
		"parameters":          parameters,
		"responses":           document{"default": document{"description": "The result, or a Status.", "content": mediaTypes(resultOf(t.verb, object), jsonType)}},
	}
	switch t.verb {
	case verbCreate, verbUpdate:
		described["requestBody"] = document{"required": true, "content": mediaTypes(object, jsonType, runtime.ContentTypeYAML)}
	case verbPatch:
		patchTypes := []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.ApplyYAMLPatchType)}
		if t.resource.Group == "" {
			patchTypes = append(patchTypes, string(types.StrategicMergePatchType))
		}
		described["requestBody"] = document{"required": true, "content": mediaTypes(&spec.Schema{}, patchTypes...)}
	}
	if paths[path] == nil {
		paths[path] = document{}
	}
	paths[path][operation.method] = described
}

func resultOf(verb string, object *spec.Schema) *spec.Schema {
	if verb != verbList && verb != verbDeleteAll {
		return object
	}
	return new(spec.Schema).Typed("object", "").
		SetProperty("metadata", *spec.RefSchema(schemaPrefix + schemaName(reflect.TypeFor[metav1.ListMeta]()))).
		SetProperty("items", *spec.ArrayProperty(object))
}

func mediaTypes(schema *spec.Schema, names ...string) document {
	byType := document{}
	for _, mediaType := range names {
		byType[mediaType] = document{"schema": schema}
	}
	return byType
}
