package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// requireTasksIndexed compares each way of finding tasks with a walk over all of them.
func requireTasksIndexed(t *testing.T, v *View) {
	t.Helper()
	ofWorkload, onNode := map[string][]*Task{}, map[string][]*Task{}
	for task := range v.Tasks() {
		ofWorkload[task.Template.Key] = append(ofWorkload[task.Template.Key], task)
		onNode[task.Node] = append(onNode[task.Node], task)
	}
	if workloads, nodes := v.tasks.byWorkload.groups.tree.Len(), v.tasks.byNode.groups.tree.Len(); workloads != len(ofWorkload) || nodes != len(onNode) {
		t.Fatalf("%d workloads and %d nodes are indexed, want %d and %d", workloads, nodes, len(ofWorkload), len(onNode))
	}
	for key, want := range ofWorkload {
		if got := slices.Collect(v.tasks.of(key)); !slices.Equal(got, want) {
			t.Fatalf("%s has %v, want %v", key, got, want)
		}
	}
	for node, want := range onNode {
		if got := slices.Collect(v.TasksOn(node)); !slices.Equal(got, want) {
			t.Fatalf("%s has %v, want %v", node, got, want)
		}
		var afresh placement.Usage
		for _, task := range want {
			if task.Live() {
				afresh.Add(task.Template.Request, task.Binding)
			}
		}
		if got := v.tasks.usage(node).Clone(); fmt.Sprint(*got) != fmt.Sprint(afresh) {
			t.Fatalf("%s has claims of %v, and afresh %v", node, *got, afresh)
		}
	}
}

func TestEarlierViewsKeepTheirTasksAndCanBeRebuilt(t *testing.T) {
	c, rng := newCluster(t), rand.New(rand.NewPCG(1, 2))
	var views []*View
	for range 100 {
		scramble(c, rng, 5)
		views = append(views, c.View())
	}
	for _, view := range views {
		requireTasksIndexed(t, view)
		rebuilt, err := c.ViewAt(view.Revision())
		if err != nil {
			t.Fatal(err)
		}
		requireTasksIndexed(t, rebuilt)
		all := slices.Collect(view.List(api.KindTask, "", ""))
		if got := slices.Collect(rebuilt.List(api.KindTask, "", "")); !slices.Equal(got, all) {
			t.Fatalf("at revision %d the tasks were %v, and are rebuilt as %v", view.Revision(), all, got)
		}
	}
}
