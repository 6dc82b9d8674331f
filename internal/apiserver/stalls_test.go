package apiserver

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestStallsAreNamedToThoseWhoMaySeeThem(t *testing.T) {
	state := fsm.New()
	apply := func(command *fsm.Command) {
		if result := state.ApplyLocal(command); result.Err != nil {
			t.Fatal(result.Err)
		}
	}
	create := func(name string, mode api.Mode) {
		put := fsm.NewPut(&api.Workload{Namespace: api.DefaultNamespace, Name: name, Spec: api.WorkloadSpec{Mode: mode, Command: []string{"app"}}})
		put.Create = true
		apply(&fsm.Command{Put: put})
	}
	expect := func(namespace string, after time.Duration, count int, last string) {
		t.Helper()
		got := stallWarnings(state.View(), namespace, time.Now().Add(after))
		if len(got) != count || count > 0 && !strings.Contains(got[count-1], last) {
			t.Errorf("in %q after %s: %q", namespace, after, got)
		}
	}
	apply(&fsm.Command{Bootstrap: &fsm.Bootstrap{ClusterID: "test"}})
	create("job", api.ModeBatch)
	create("web", api.ModeService)
	expect("", -time.Minute, 0, "")
	expect("", time.Hour, 1, "no further for")
	expect("other", time.Hour, 0, "")

	for reason, count := range map[string]int{"MinAvailable": 0, "NoRoom": 1} {
		w := state.View().Workload("default/web")
		plan := fsm.WorkloadPlan{Key: w.Key(), UID: w.Meta.UID, Generation: w.Meta.Generation, Verdict: &fsm.Verdict{WaitingReason: reason, Waiting: "it waits"}}
		apply(&fsm.Command{Plan: &fsm.Plan{Workloads: []fsm.WorkloadPlan{plan}}})
		expect(api.DefaultNamespace, -time.Minute, count, "no node takes")
	}
	for i := range 2 * maxStalls {
		create(fmt.Sprint("more", i), api.ModeService)
	}
	expect("", time.Hour, maxStalls+1, "more workloads")
}
