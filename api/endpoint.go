package api

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
)

// Endpoint is the address of one port of one ready task.
type Endpoint struct {
	Task  string `json:"task" msgpack:"t"`
	Index int32  `json:"index" msgpack:"i"`
	// Name is the port's name. It and Port are empty for a task without ports.
	Name string `json:"name,omitempty" msgpack:"n"`
	Host string `json:"host" msgpack:"h"`
	Port int32  `json:"port,omitempty" msgpack:"p"`
}

// Endpoints has one entry for each port of a task that is ready, and none for any other.
func (t *Task) Endpoints() (endpoints []Endpoint) {
	if t.Spec.Stop != "" || !meta.IsStatusConditionTrue(t.Status.Conditions, ConditionReady) {
		return nil
	}
	endpoint := Endpoint{Task: t.Name, Index: t.Spec.Index, Host: t.Spec.Address}
	if len(t.Spec.Ports) == 0 {
		return []Endpoint{endpoint}
	}
	for _, name := range slices.Sorted(maps.Keys(t.Spec.Ports)) {
		endpoint.Name, endpoint.Port = name, t.Spec.Ports[name]
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}

// SortEndpoints orders by index, task and port name.
func SortEndpoints(endpoints []Endpoint) {
	slices.SortFunc(endpoints, func(a, b Endpoint) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Name, b.Name))
	})
}
