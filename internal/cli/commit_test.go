package cli

import (
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestCommitWaitsForActive(t *testing.T) {
	f := newFixture(t)
	files := workloadYAML("web") + coreYAML("Secret", "name: db")
	commit := f.berth("commit -f - --name c1", files)
	f.decide("c1", "", "")
	f.plan("web", fsm.WorkloadPlan{Verdict: &fsm.Verdict{WaitingReason: "NoRoom", Waiting: "no node has room"}})
	commit.awaitOutput("web: waiting: no node has room")
	f.startTask("web", 0, runningState)
	commit.prints("commit/c1 Active at version 1\n")

	f.berth("commit -f - --name c1", files).prints("commit/c1 Active at version 1\n")
	f.berth("commit -f - --name c1", workloadYAML("other")).exits(exitFailed, "c1")
	f.berth("commit -f - --prune --dry-run", workloadYAML("other")).exits(exitDone, "create workload/other\n", "delete workload/web\n")
	f.berth("commit -f - --parent 0", workloadYAML("other")+coreYAML("Secret", "name: more")).exits(exitFailed, "Nothing was changed")
	f.berth("commit -f - --dry-run -n new", workloadYAML("a")+coreYAML("Namespace", "name: new")).prints("create workload/a\n")
	f.berth("get workloads,secrets,namespaces -o name", "").prints("workload/web\nsecret/db\nnamespace/default\n")
	f.berth("describe commit c1", "").exits(exitDone, "Active", "create web")
}

func TestCommitRefusesWhatIsNotOnePlan(t *testing.T) {
	f := newFixture(t)
	f.berth("commit -f -", workloadYAML("a")+workloadYAML("b, namespace: other")).exits(exitFailed, "one namespace")
	f.berth("commit -f -", workloadYAML("a")+"---\n{apiVersion: berth.dev/v1, kind: Node, metadata: {name: n1}}").exits(exitFailed, "berth apply")
	f.berth("commit -f - --prune", coreYAML("Secret", "name: db")).exits(exitFailed, "no Workload")
}

func TestCommitAbortedOrStillGoing(t *testing.T) {
	f := newFixture(t)
	f.berth("commit -f - --name c1 --no-wait", workloadYAML("web")).prints("commit/c1 Pending\n")
	waiting := f.berth("commit -f - --name c1", workloadYAML("web"))
	waiting.awaitOutput("Pending")
	waiting.interrupt()
	waiting.exits(exitUnknown, "--name c1")
	f.decide("c1", api.AbortUnplaceable, "web needs 9 cores")
	f.berth("commit -f - --name c1", workloadYAML("web")).exits(exitFailed, "Unplaceable", "web needs 9 cores")
}

func TestCommitEndsWhenTheReleaseFails(t *testing.T) {
	f := newFixture(t)
	commit := f.berth("commit -f - --name c1", workloadYAML("web"))
	f.decide("c1", "", "")
	f.plan("web", fsm.WorkloadPlan{})
	old := f.startTask("web", 0, crashedState(1))
	commit.awaitOutput("| no database")
	f.report(old, crashedState(3))
	commit.exits(exitFailed, "crashed 3 times", "exit code 7", "committed, as version 1")
	f.berth("commit -f -  --name c1", workloadYAML("web")).exits(exitFailed, "crashed 3 times")

	// The old task's crashes are not held against the fix. Its refusals are.
	commit = f.berth("commit -f - --name c2", workloadYAML("web", "user: video"))
	f.decide("c2", "", "")
	for range crashLimit {
		outcome := &api.Outcome{Refusal: "UserNotAllowed", Error: "video is not allowed"}
		f.startTask("web", 0, api.TaskState{Phase: api.PhasePending, Finished: true, Outcome: outcome})
	}
	commit.exits(exitFailed, "refused 3 times", "video is not allowed")
}
