package placement

import (
	"fmt"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

func workload(name, text string) *api.Workload {
	w := decode[api.Workload](text)
	w.Namespace, w.Name, _ = strings.Cut(name, "/")
	return w
}

func task(workload string, index int32, node string, edits ...func(*api.Task)) *api.Task {
	t := &api.Task{Spec: api.TaskSpec{Index: index, Node: node, WorkloadGeneration: 1}, Status: api.TaskStatus{Phase: api.PhaseRunning, Attempt: 1}}
	t.Namespace, t.Spec.Workload, _ = strings.Cut(workload, "/")
	for _, edit := range edits {
		edit(t)
	}
	return t
}

func ended(phase api.Phase) func(*api.Task) {
	return func(t *api.Task) {
		t.Status.Phase, t.Status.FinishedAt = phase, decode[api.NodeStatus]("factsExpireAt: '2027-01-04T11:00:00Z'").FactsExpireAt
	}
}

func TestSimulateADump(t *testing.T) {
	for _, c := range []struct {
		name, want string
		objects    []api.Object
	}{
		{"live tasks claim, wherever they come in the input", "x/w1:map[cpu:1]", []api.Object{
			workload("x/w", "spec: {replicas: 2, resources: {cpu: 1}}"), task("x/w", 0, "a"), newNode("a", "cpu: 1")}},
		{"finished tasks claim nothing, and settled indexes stay so", "x/w2:a", []api.Object{
			newNode("a", "cpu: 1"), workload("x/w", "spec: {mode: Batch, replicas: 3, resources: {cpu: 1}}"),
			task("x/w", 0, "a", ended(api.PhaseSucceeded)), task("x/w", 1, "a", ended(api.PhaseExhausted)), task("x/w", 2, "a", ended(api.PhaseCanceled))}},
		{"an edit that started the work afresh", "x/w0:a", []api.Object{
			newNode("a", ""), workload("x/w", "metadata: {generation: 2}, spec: {mode: Batch}"), task("x/w", 0, "a", ended(api.PhaseSucceeded))}},
		{"an edit that did not", "", []api.Object{
			newNode("a", ""), workload("x/w", "metadata: {generation: 2}, spec: {mode: Batch}, status: {succeeded: 1}"), task("x/w", 0, "a", ended(api.PhaseSucceeded))}},
		{"a task claims what it was started with", "x/w1:map[cpu:1]", []api.Object{
			newNode("a", "cpu: 4"), workload("x/w", "metadata: {generation: 2}, spec: {replicas: 2, resources: {cpu: 1}}"),
			task("x/w", 0, "a", func(t *api.Task) { t.Spec.Resources.CPU = "4" })}},
		{"also when its workload has gone", "x/w0:map[cpu:1]", []api.Object{
			newNode("a", "cpu: 4"), workload("x/w", "spec: {resources: {cpu: 1}}"), task("x/gone", 0, "a", func(t *api.Task) { t.Spec.Resources.CPU = "4" })}},
		{"namespaces are apart", "y/w0:a", []api.Object{newNode("a", ""), workload("x/w", ""), workload("y/w", ""), task("x/w", 0, "a")}},
		{"a task of an unknown workload holds what it is bound to", "x/w0:map[gpu:1 ports:1]", []api.Object{
			newNode("a", "gpus: [{index: 0}]"), workload("x/w", "spec: {resources: {gpu: {share: 0.1}, ports: [{name: p, port: 53, protocol: udp}]}}"),
			task("x/gone", 0, "a", func(t *api.Task) { t.Spec.Binding = *decode[api.Binding]("gpus: [0], ports: {dns: 53}") })}},
		{"free memory reflects started tasks only", "x/w2:a x/w3:map[memory:1]", []api.Object{
			newNode("a", "memory: 64Gi", "status: {freeMemory: 2Gi}"), workload("x/w", "spec: {replicas: 4, resources: {memory: 1Gi}}"),
			task("x/w", 0, "a"), task("x/w", 1, "a", func(t *api.Task) { t.Status = api.TaskStatus{Phase: api.PhasePending} })}},
		{"PerNode", "x/w1:b x/w2:map[cpu:1]", []api.Object{
			newNode("a", "cpu: 9"), newNode("b", "cpu: 9"), newNode("c", ""), newNode("d", "cpu: 9", "spec: {trust: discovered}"),
			workload("x/w", "spec: {mode: PerNode, resources: {cpu: 1}}"), task("x/w", 0, "a")}},
		{"sticky", "x/w1:a x/w0:map[liveness:1]", []api.Object{
			newNode("a", ""), newNode("b", "", "status: {liveness: dead}"),
			workload("x/w", "spec: {replicas: 2, placement: {sticky: true}}, status: {bindings: [{index: 0, node: b}]}")}},
		{"a gang", "x/v0:a x/w0:map[cpu:1] x/w1:map[cpu:1]", []api.Object{
			newNode("a", "cpu: 1"), workload("x/w", "spec: {replicas: 2, resources: {cpu: 1}, placement: {gang: true}}"), workload("x/v", "spec: {resources: {cpu: 1}}")}},
		{"revocations", "x/w0:map[node_revoked:1]", []api.Object{newNode("a", ""), workload("x/w", ""), decode[api.Revocation]("spec: {type: node, value: a}")}},
		{"a bare node", "x/w0:a", []api.Object{decode[api.Node]("metadata: {name: a}"), workload("x/w", "")}},
	} {
		result := Simulate(c.objects, noon)
		var got []string
		for _, p := range result.Placements {
			got = append(got, fmt.Sprintf("%s/%s%d:%s", p.Namespace, p.Workload, p.Index, p.Node))
		}
		for _, u := range result.Unplaced {
			got = append(got, fmt.Sprintf("%s/%s%d:%v", u.Namespace, u.Workload, u.Index, u.Reasons))
		}
		equal(t, c.name, strings.Join(got, " "), c.want)
	}
}
