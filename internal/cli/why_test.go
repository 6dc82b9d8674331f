package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestWhyNamesTasksThatAreNotReady(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web", "replicas: 3")).exits(exitDone)
	well := f.startTask("web", 0, runningState)
	f.startTask("web", 1, crashedState(2))
	f.startTask("web", 2, api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Unready: "GET / answered 503"})
	out := f.berth("why web", "").exits(exitDone, "attempt 2, failed: exit code 7", "| no database", "is not ready: GET / answered 503")
	if strings.Contains(out, "task "+well.Name()) {
		t.Errorf("a ready task is named:\n%s", out)
	}
	if !strings.HasPrefix(out, "task ") || !strings.HasSuffix(out, "answered 503\n\ndefault/web\n") {
		t.Errorf("the causes do not come before the leader's account:\n%s", out)
	}
}

func TestWhyPrintsPlainWords(t *testing.T) {
	var out bytes.Buffer
	err := (&app{stdout: &out}).printExplanation(&api.Explanation{
		Summary: "web waits: no node fits (memory on 9 of 9 nodes); n7 has 3.5Gi free, needs 4Gi\x1b",
		Waiting: &api.Shortfall{
			Tasks: 1, Nodes: 9, NearestMiss: "n7 has 3.5Gi free, needs 4Gi\x1b",
			Constraints: []api.FailedConstraint{{Constraint: "memory", Nodes: 9, Examples: []string{"n1", "n2"}}},
		},
		Placed: []api.Choice{{Task: "web-0-1f", Node: "n1", RunnerUp: "n2", Reasons: []string{"it strands less GPU"}}},
	}, nil)
	want := `web waits: no node takes 1 task.

CONSTRAINT   FAILS ON   NODES
memory       9 of 9     n1, n2 and 7 more

Nearest miss: n7 has 3.5Gi free, needs 4Gi\x1b.

web-0-1f is on n1 (the best other node is n2):
  - it strands less GPU
`
	if diff := cmp.Diff(want, out.String()); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestARefusedTaskIsNotShownAsPending(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
	f.startTask("web", 0, api.TaskState{Phase: api.PhasePending, Finished: true, Outcome: &api.Outcome{Refusal: "UserNotAllowed", Error: "no"}})
	for _, line := range []string{"get tasks", "describe workload web"} {
		shown := f.berth(line, "")
		shown.exits(exitDone, "refused:UserNotAllowed")
		shown.lacks("pending")
	}
}

func TestAWaitLeadsToTheCrashOfAPrerequisite(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("db")).exits(exitDone)
	f.startTask("db", 0, crashedState(3))
	commit := f.berth("commit -f -", workloadYAML("web", "after: [db]"))
	f.decideNext("")
	f.plan("web", fsm.WorkloadPlan{Verdict: &fsm.Verdict{WaitingReason: "Prerequisite", Waiting: "it starts after db, which is not ready"}})
	want := []string{"see `berth why db`", "db: task db-0-", "attempt 3, failed: exit code 7", "| no database"}
	f.berth("why web", "").exits(exitDone, want...)
	commit.awaitOutput("no database")
	commit.interrupt()
	commit.exits(exitUnknown, want...)

	f.plan("web", fsm.WorkloadPlan{Verdict: &fsm.Verdict{WaitingReason: "Prerequisite", Waiting: "it starts after db, which does not exist"}})
	absent := f.berth("why web", "")
	absent.exits(exitDone)
	absent.lacks("berth why db")
}

func TestAWideTableHasTheFailureOfAProbe(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
	f.startTask("web", 0, api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Unready: "GET / answered 503"})
	f.berth("get tasks -o wide", "").exits(exitDone, "GET / answered 503")
}
