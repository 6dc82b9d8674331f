// Package test drives the built binary as separate processes, as an operator would.
package test

import (
	"slices"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// requireUndisturbed fails unless exactly these processes of the workload run.
func requireUndisturbed(t *testing.T, c *harness.Cluster, workload string, before []harness.Running) {
	t.Helper()
	if now := harness.PIDs(c.Processes(workload)); !slices.Equal(now, harness.PIDs(before)) {
		t.Fatalf("the processes of %q were %v and are %v", workload, harness.PIDs(before), now)
	}
}

// requireWorkloads fails unless the default namespace has exactly these workloads, in order of name.
func requireWorkloads(t *testing.T, c *client.Client, want ...string) {
	t.Helper()
	list, err := c.List[api.Workload](t.Context(), "", client.ListOptions{})
	harness.Must(t, err)
	var got []string
	for _, workload := range list.Items {
		got = append(got, workload.Name)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the workloads are %q, want %q", got, want)
	}
}
