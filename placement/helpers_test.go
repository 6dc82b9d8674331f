package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

// decode reads the inside of a YAML flow mapping.
func decode[T any](text string) *T {
	var value T
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &value); err != nil {
		panic(fmt.Errorf("%s: %w", text, err))
	}
	return &value
}

// newNode is a paired, alive and idle node, with what more says on top.
func newNode(name, inventory string, more ...string) *api.Node {
	n := decode[api.Node](strings.Join(more, ", "))
	n.Name, n.Status.Inventory = name, *decode[api.Inventory](inventory)
	if n.Spec.Trust == "" {
		n.Spec.Trust = api.TrustPaired
	}
	if n.Status.Liveness == "" {
		n.Status.Liveness = api.Alive
	}
	return n
}

func labelled(labels string) string { return "metadata: {labels: {" + labels + "}}" }

func newRequest(name, spec string) *Request {
	return NewRequest("default", name, decode[api.WorkloadSpec](spec))
}

func newEngine(nodes ...*api.Node) *Engine {
	e := NewEngine()
	for _, n := range nodes {
		e.SetNode(n)
	}
	return e
}

func demand(r *Request, replicas int) Demand {
	d := Demand{Key: r.workload.name, Request: r, Slots: make([]Slot, replicas)}
	for i := range d.Slots {
		d.Slots[i].Index = int32(i)
	}
	return d
}

func place(e *Engine, name, spec string, replicas int) []Claim {
	return e.Place(demand(newRequest(name, spec), replicas), noon)
}

func nodesOf(claims []Claim) string {
	var names []string
	for _, c := range claims {
		names = append(names, c.Node)
	}
	return strings.Join(names, " ")
}

// failing lists the constraints in a shortfall.
func failing(s *api.Shortfall) string {
	if s == nil {
		return ""
	}
	var names []string
	for _, c := range s.Constraints {
		names = append(names, c.Constraint)
	}
	return strings.Join(names, " ")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
