package apiserver

import (
	"bytes"
	"encoding/json"
	"reflect"

	"k8s.io/kube-openapi/pkg/validation/spec"

	"berth.dev/berth/api"
)

// choices has the values of each type that a manifest's author picks from.
var choices = map[reflect.Type][]any{
	reflect.TypeFor[api.Mode]():              {api.ModeService, api.ModeBatch, api.ModePerNode},
	reflect.TypeFor[api.Protocol]():          {api.TCP, api.UDP},
	reflect.TypeFor[api.PlacementStrategy](): {api.Spread, api.Pack},
	reflect.TypeFor[api.RestartPolicy]():     {api.RestartAlways, api.RestartOnFailure, api.RestartNever},
	reflect.TypeFor[api.UpdateStrategy]():    {api.Rolling, api.Recreate, api.Handover, api.Cutover},
	reflect.TypeFor[api.Overlap]():           {api.OverlapDrop, api.OverlapQueue, api.OverlapReplace},
	reflect.TypeFor[api.Trust]():             {api.TrustDiscovered, api.TrustPaired, api.TrustPinned},
	reflect.TypeFor[api.Provenance]():        {api.Claimed, api.Probed, api.Measured},
}

// manifestText follows the reader of manifests, which takes an unquoted number or boolean as text.
func manifestText(t reflect.Type) *spec.Schema {
	if values := choices[t]; values != nil {
		return spec.StringProperty().WithEnum(values...)
	}
	return &spec.Schema{Type: []string{"string", "number", "boolean"}}
}

// ManifestSchema is a JSON Schema of one document of a manifest. Unlike the OpenAPI schemas, it refuses unknown fields.
func ManifestSchema() (json.RawMessage, error) {
	comments, err := typeComments()
	if err != nil {
		return nil, err
	}
	b := schemaBuilder{comments: comments, built: map[string]*spec.Schema{}, text: manifestText}
	when := func(kind string, then document) document {
		return document{"if": document{"required": []string{"kind"}, "properties": document{"kind": document{"const": kind}}}, "then": then}
	}
	kinds := []string{"List"}
	cases := []document{when("List", document{"properties": document{"items": document{"type": "array", "items": document{"$ref": "#"}}}})}
	for _, resource := range api.Resources {
		kinds = append(kinds, string(resource.Kind))
		cases = append(cases, when(string(resource.Kind), document{
			"allOf":      b.reference(reflect.TypeOf(resource.New()).Elem()).AllOf,
			"properties": document{"apiVersion": document{"const": resource.TypeMeta().APIVersion}},
		}))
	}
	for _, definition := range b.built {
		if len(definition.Properties) > 0 {
			definition.AdditionalProperties = &spec.SchemaOrBool{Allows: false}
		}
	}
	data, err := json.Marshal(document{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "A berth manifest",
		"type": "object", "required": []string{"apiVersion", "kind"}, "properties": document{"kind": document{"enum": kinds}},
		"allOf": cases, "definitions": b.built,
	})
	return bytes.ReplaceAll(data, []byte(schemaPrefix), []byte("#/definitions/")), err
}
