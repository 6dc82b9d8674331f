package manifest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// decoder fills Go values from nodes. The Go type says what a scalar means, so a text keeps its spelling.
type decoder struct {
	fields   map[reflect.Type]*structFields
	path     []step
	problems []problem
	secret   bool // no value may be echoed
}

// step is one part of the path to the value being decoded.
type step struct {
	parent reflect.Kind
	name   string
	index  int
}

type problem struct {
	line    int32
	message string
}

func (d *decoder) failf(line int32, format string, args ...any) {
	if len(d.problems) > maxProblems {
		return
	}
	var path *field.Path
	for _, s := range d.path {
		switch s.parent {
		case reflect.Struct:
			path = path.Child(shorten(s.name))
		case reflect.Map:
			path = path.Key(shorten(s.name))
		default:
			path = path.Index(s.index)
		}
	}
	message := fmt.Sprintf(format, args...)
	if path != nil {
		message = path.String() + ": " + message
	}
	d.problems = append(d.problems, problem{line, message})
}

// shorten makes a user's text fit in one line of an error.
func shorten(text string) string {
	quoted := fmt.Sprintf("%.80q", text)
	return quoted[1 : len(quoted)-1]
}

// mismatch reports that a value is not what its field holds.
func (d *decoder) mismatch(n *node, want string) {
	switch {
	case n.kind == list:
		d.failf(n.line, "must be %s, not a list", want)
	case n.kind == mapping:
		d.failf(n.line, "must be %s, not a mapping", want)
	case n.kind == jsonNull:
		d.failf(n.line, "must be %s, not null", want)
	case d.secret:
		d.failf(n.line, "must be %s", want)
	default:
		d.failf(n.line, "must be %s, not %.80q", want, n.text)
	}
}

var (
	timeType      = reflect.TypeFor[metav1.Time]()
	microTimeType = reflect.TypeFor[metav1.MicroTime]()
	fieldsType    = reflect.TypeFor[metav1.FieldsV1]()
	nodeType      = reflect.TypeFor[node]()
	bytesType     = reflect.TypeFor[[]byte]()
)

func (d *decoder) decode(n *node, v reflect.Value) {
	switch t := v.Type(); {
	case t == nodeType:
		v.Set(reflect.ValueOf(*n))
	case t == fieldsType: // the server's record of who set what
	case t == timeType || t == microTimeType:
		text := strings.Replace(n.text, " ", "T", 1) // as YAML's timestamps allow
		if v.Addr().Interface().(json.Unmarshaler).UnmarshalJSON([]byte(strconv.Quote(text))) != nil {
			d.mismatch(n, "a time such as 2027-01-04T12:00:00Z")
		}
	case t == bytesType:
		data, err := base64.StdEncoding.DecodeString(n.text)
		if err != nil || n.kind == list || n.kind == mapping {
			d.failf(n.line, "must be base64; plain text goes under stringData")
		}
		v.SetBytes(data)
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		d.decode(n, v.Elem())
	case t.Kind() == reflect.Struct:
		d.decodeStruct(n, v)
	case t.Kind() == reflect.Map:
		d.decodeMap(n, v)
	case t.Kind() == reflect.Slice:
		d.decodeList(n, v)
	default:
		d.decodeScalar(n, v)
	}
}

func (d *decoder) push(s step) { d.path = append(d.path, s) }
func (d *decoder) pop()        { d.path = d.path[:len(d.path)-1] }

func (d *decoder) decodeStruct(n *node, v reflect.Value) {
	fields := d.fieldsOf(v.Type())
	if n.kind != mapping {
		d.mismatch(n, "a mapping with fields such as "+strings.Join(fields.names[:min(3, len(fields.names))], ", "))
		return
	}
	seen := make([]int32, len(fields.names)) // the line of each
	for key, value := range n.entries {
		d.push(step{parent: reflect.Struct, name: key.text})
		switch i, known := fields.byName[key.text]; {
		case !known && len(d.problems) <= maxProblems:
			d.failf(key.line, "unknown field; %s", d.suggest(v.Type(), key.text))
		case !known:
		case seen[i] != 0:
			d.failf(key.line, "duplicate key, first on line %d", seen[i])
		default:
			seen[i] = key.line
			if !value.isNull() {
				d.decode(value, v.FieldByIndex(fields.indexes[i]))
			}
		}
		d.pop()
	}
}

func (d *decoder) decodeMap(n *node, v reflect.Value) {
	if n.kind != mapping {
		d.mismatch(n, "a mapping, such as {name: value}")
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.content)/2))
	name, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for key, value := range n.entries {
		d.decodeScalar(key, name)
		d.push(step{parent: reflect.Map, name: key.text})
		if v.MapIndex(name).IsValid() {
			d.failf(key.line, "duplicate key")
		}
		item.SetZero()
		d.decode(value, item)
		v.SetMapIndex(name, item)
		d.pop()
	}
}

func (d *decoder) decodeList(n *node, v reflect.Value) {
	if n.kind != list {
		d.mismatch(n, "a list, such as [a, b]")
		return
	}
	// The slice grows as items decode, so that a long list of wrong items costs nothing.
	for i := 0; i < len(n.content) && len(d.problems) <= maxProblems; i++ {
		d.push(step{parent: reflect.Slice, index: i})
		v.Grow(1)
		v.SetLen(i + 1)
		d.decode(&n.content[i], v.Index(i))
		d.pop()
	}
}

func (d *decoder) decodeScalar(n *node, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if n.kind == mapping && len(d.path) > 0 && d.path[len(d.path)-1].name == "nodeSelector" {
			d.mismatch(n, `a selector in one text, such as "zone=a,disk=ssd"`)
		} else if n.kind != scalar && n.kind != nullWord {
			d.mismatch(n, "text (in quotes, if it has brackets, braces or a colon)")
		}
		v.SetString(n.text)
	case reflect.Bool:
		switch strings.ToLower(n.text) {
		case "true", "yes", "on":
			v.SetBool(true)
		case "false", "no", "off":
		default:
			d.mismatch(n, "true or false")
		}
	default:
		d.decodeNumber(n, v)
	}
}

// YAML 1.1 reads 010 as eight, and YAML 1.2 as ten.
var leadingZero = regexp.MustCompile(`^[+-]?0[0-9_]+$`)

func (d *decoder) decodeNumber(n *node, v reflect.Value) {
	if leadingZero.MatchString(n.text) {
		d.mismatch(n, "a number without a leading zero, which may or may not mean octal")
		return
	}
	whole, wholeErr := strconv.ParseInt(n.text, 0, 64)
	number, err := float64(whole), wholeErr
	if err != nil {
		number, err = strconv.ParseFloat(n.text, 64)
		whole = int64(number)
	}
	unsigned, unsignedErr := strconv.ParseUint(n.text, 10, 64)
	switch {
	case v.CanFloat() && err == nil && !math.IsNaN(number) && !math.IsInf(number, 0):
		v.SetFloat(number)
	case v.CanFloat():
		d.mismatch(n, "a number, such as 2 or 0.5")
	case err != nil || number != math.Trunc(number):
		d.mismatch(n, "a whole number")
	case v.CanUint() && unsignedErr == nil && !v.OverflowUint(unsigned):
		v.SetUint(unsigned)
	case v.CanInt() && float64(whole) == number && !v.OverflowInt(whole):
		v.SetInt(whole)
	default:
		d.failf(n.line, "%.80s is out of range", n.text)
	}
}
