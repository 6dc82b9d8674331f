package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"berth.dev/berth/api"
)

// structFields are a struct's fields by their JSON names, with those of inlined structs.
type structFields struct {
	names   []string
	indexes [][]int
	byName  map[string]int
}

func (d *decoder) fieldsOf(t reflect.Type) *structFields {
	fields := d.fields[t]
	if fields == nil {
		fields = &structFields{byName: map[string]int{}}
		fields.add(t, nil)
		d.fields[t] = fields
	}
	return fields
}

func (s *structFields) add(t reflect.Type, prefix []int) {
	for f := range t.Fields() {
		index := append(slices.Clip(prefix), f.Index...)
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			s.add(f.Type, index)
		case name != "" && name != "-":
			s.byName[name] = len(s.names)
			s.names, s.indexes = append(s.names, name), append(s.indexes, index)
		}
	}
}

// suggest says what an unknown field of t may have been meant as.
func (d *decoder) suggest(t reflect.Type, name string) string {
	if instead, known := kubernetesFields[name]; known && t == reflect.TypeFor[api.WorkloadSpec]() {
		return instead + seeKubernetes
	}
	fields := d.fieldsOf(t)
	if near := nearest(name, fields.names); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	for i, index := range fields.indexes {
		inner := t.FieldByIndex(index).Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if inner.Kind() != reflect.Struct {
			continue
		}
		if _, has := d.fieldsOf(inner).byName[name]; has {
			return fmt.Sprintf("it belongs under %q", fields.names[i])
		}
	}
	return "the fields here are " + strings.Join(fields.names, ", ")
}

// nearest is the candidate that a slip of the hand could have turned into name, or empty.
func nearest(name string, candidates []string) string {
	best, limit := "", min(3, 1+len(name)/4)
	for _, candidate := range candidates {
		if len(name) > len(candidate)+limit {
			continue
		}
		if edits := distance(strings.ToLower(name), strings.ToLower(candidate)); edits <= limit {
			best, limit = candidate, edits-1
		}
	}
	return best
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
