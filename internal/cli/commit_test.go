package cli

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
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
	if want := "Planned, Preparing, Quiescing, CutPrepared, Committed, Activating: waiting for the new"; !strings.Contains(commit.output(), want) {
		t.Errorf("no %q in\n%s", want, commit.output())
	}

	f.berth("commit -f - --name c1", files).prints("commit/c1 Active at version 1\n")
	f.berth("commit -f - --name c1 --dry-run", files).exits(exitDone, "exists and is Active")
	f.berth("commit -f - --name c1", workloadYAML("other")).exits(exitFailed, "c1")
	f.berth("commit -f - --prune --dry-run", workloadYAML("other")).exits(exitDone, "create workload/other\n", "delete workload/web\n")
	f.berth("commit -f - --parent 0", workloadYAML("other")+coreYAML("Secret", "name: more")).exits(exitFailed, "Nothing was changed")
	f.berth("commit -f - --dry-run -n new", workloadYAML("a")+coreYAML("Namespace", "name: new")).exits(exitDone, "create workload/a\n", "start on n1")
	f.berth("get workloads,secrets,namespaces -o name", "").prints("workload/web\nsecret/db\nnamespace/default\n")
	f.berth("describe commit c1", "").exits(exitDone, "Active", "create web")
}

func TestCommitRefusesWhatIsNotOnePlan(t *testing.T) {
	f := newFixture(t)
	f.berth("commit -f -", workloadYAML("a")+workloadYAML("b, namespace: other")).exits(exitFailed, "one namespace")
	f.berth("commit -f -", workloadYAML("a")+"---\n{apiVersion: berth.dev/v1, kind: Node, metadata: {name: n1}}").exits(exitFailed, "berth apply")
	f.berth("commit -f - --prune", coreYAML("Secret", "name: db")).exits(exitFailed, "no Workload")
	f.berth("commit --prune -f "+t.TempDir(), "").exits(exitFailed, "no .yaml")
	f.berth("commit --prune -f -", "").exits(exitFailed, "no object")
	f.berth("commit --empty", "").exits(exitUsage, "--prune")
	f.berth("commit --empty --prune -f -", workloadYAML("a")).exits(exitUsage, "no file")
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
	untrusted := f.berth("commit -f - --name c2", workloadYAML("web"))
	f.decide("c2", api.AbortUnplaceable, "n1 is paired, needs to be pinned")
	untrusted.exits(exitFailed, "`berth trust NODE... pinned`")
}

func TestCommitEndsWhenTheReleaseFails(t *testing.T) {
	f := newFixture(t)
	commit := f.berth("commit -f - --name c1", workloadYAML("web"))
	f.decide("c1", "", "")
	f.plan("web", fsm.WorkloadPlan{})
	old := f.startTask("web", 0, crashedState(1))
	commit.awaitOutput("| no database")
	f.report(old, crashedState(3))
	commit.exits(exitFailed, "crashed 3 times", "exit code 7", "committed, as version 1. `berth get workloads` shows", "`berth revert 0`")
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

func TestOnlyAnUnnamedCommitIsTriedAgain(t *testing.T) {
	f := newFixture(t)
	files := workloadYAML("job", "mode: Batch")
	named := f.berth("commit -f - --name c1", files)
	f.decideNext(api.AbortLeaderChanged)
	named.exits(exitFailed, "LeaderChanged", "again under a new name")

	unfit := f.berth("commit -f -", files)
	f.decideNext(api.AbortUnplaceable)
	unfit.exits(exitFailed, "Unplaceable")

	hopeless := f.berth("commit -f -", files)
	for range commitAttempts {
		f.decideNext(api.AbortNodeLost)
	}
	hopeless.exits(exitFailed, "NodeLost")

	lucky := f.berth("commit -f -", files)
	f.decideNext(api.AbortLeaderChanged)
	f.decideNext("")
	lucky.exits(exitDone, "Trying again", "Active at version 1")
}

func TestAbortEndsOnlyWhatIsNotCommitted(t *testing.T) {
	f := newFixture(t)
	f.berth("commit -f - --name c1 --no-wait", workloadYAML("web")).exits(exitDone)
	for _, timeout := range []string{"1ns", "200ms"} {
		f.berth("commit -f - --name c2 --timeout "+timeout, workloadYAML("web")).exits(exitUnknown, "--name c2")
	}
	waiting := f.berth("commit -f - --name c2", workloadYAML("web"))
	waiting.awaitOutput("Pending: waiting for the namespace's earlier commits")
	f.berth("abort c2", "").prints("commit/c2 Aborted (Requested)\n")
	waiting.exits(exitFailed, "aborted by admin")
	f.berth("abort commit/c2", "").prints("commit/c2 Aborted (Requested)\n")
	f.decideNext("")
	f.berth("abort c1", "").exits(exitFailed, "only forward")
	f.berth("abort c3", "").exits(exitFailed, "not found")
}

func TestDryRunShowsTheDiffTheTasksAndTheGaps(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web", "env: {A: old}")).exits(exitDone)
	task := f.startTask("web", 0, runningState).Name()
	next := workloadYAML("web", `env: {A: "new\e[2J\u202e"}`, "update: {strategy: Recreate}", "secrets: [db]")
	f.berth("commit -f - --dry-run", next).exits(exitFailed, "would be aborted", "secret db")
	f.berth("trust n1 pinned", "").exits(exitDone)
	shown := f.berth("commit -f - --dry-run", next+coreYAML("Secret", "name: db")).
		exits(exitDone, "update workload/web\n@@", "\n-  A: old\n+  A: \"new", task+"   be replaced on n1, stopping first", "Gap in web: ")
	if strings.ContainsAny(shown, "\x1b\u202e") {
		t.Errorf("the diff has control characters: %q", shown)
	}
	f.berth("commit -f - --dry-run -o json", workloadYAML("big", "resources: {cpu: 99}")).exits(exitFailed, `"problems"`, "big does not fit")
	aborted := f.berth("commit -f - --dry-run", workloadYAML("web")+workloadYAML("big", "resources: {cpu: 99}")).exits(exitFailed, "find no room")
	if strings.Contains(aborted, task) || strings.Contains(aborted, "Gap in") {
		t.Errorf("a commit that would be aborted is said to touch a task:\n%s", aborted)
	}
	f.berth("commit -f - --dry-run", workloadYAML("web", "env: {A: old}")).exits(exitDone, "No workload's spec would change")

	f.berth("drain n1 --dry-run", "").exits(exitFailed, "find no room", "would be blocked", "n1 would be cordoned")
	f.berth("drain n1 --dry-run --force", "").exits(exitDone, "stop on n1", "Gap in web: ")
	f.AddNode("n2")
	f.berth("drain n1 --dry-run", "").exits(exitDone, task+"   move from n1 to n2\n")
	f.berth("get commits,secrets -o name", "").prints("")
}

func TestHistoryRevertAndAudit(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("a", "mode: Batch")).exits(exitDone)
	f.berth("scale a 2", "").exits(exitDone)
	f.berth("apply -f -", workloadYAML("b")).exits(exitDone)
	f.berth("history 2", "").exits(exitDone, "admin", "direct write", "update workload/a\n", "\n-replicas: 1\n+replicas: 2\n")
	f.berth("history 4", "").exits(exitFailed, "version 4")
	f.berth("revert 4", "").exits(exitFailed, "versions 0 to 3")
	f.berth("revert last", "").exits(exitUsage, "not a version")
	f.berth("revert 1 --parent 2", "").exits(exitFailed, "at version 3")
	f.berth("revert 1 --dry-run", "").exits(exitDone, "\n+replicas: 1\n", "delete workload/b\n")

	revert := f.berth("revert 1 --name back", "")
	f.decideNext("")
	revert.prints("commit/back Active at version 4\n")
	f.berth("history", "").exits(exitDone, "back     update a, delete b\n")
	emptying := f.berth("commit --prune --empty", "")
	f.decideNext("")
	emptying.exits(exitDone, "Active at version 5")
	f.berth("get workloads -o name", "").prints("")
	f.berth("audit", "").exits(exitDone, "sound from version 0 to 5")
	f.berth("audit -n absent", "").exits(exitFailed, "not found")

	f.berth("apply -f -", workloadYAML("c")).exits(exitDone)
	f.State().View().Workload("default/c").Body = []byte("{}")
	f.berth("audit", "").exits(exitFailed, "not sound", "link 6")
}

func TestCommitSaysWhyAProbeFails(t *testing.T) {
	f := newFixture(t)
	commit := f.berth("commit -f -", workloadYAML("web", "ready: {command: [check]}"))
	f.decideNext("")
	commit.awaitOutput("0 up to date")
	task := f.startTask("web", 0, api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Unready: "no database"})
	commit.awaitOutput("is not ready: no database")
	commit.awaitOutput("1 up to date") // although no change followed it
	f.report(task, runningState)
	commit.exits(exitDone)
}

func TestRestartOfACutoverWorkloadIsACommit(t *testing.T) {
	f := newFixture(t)
	c := noError(client.New(f.kubeconfig))
	defer c.Close()
	f.berth("apply -f -", workloadYAML("web, labels: {team: video}", "update: {strategy: Cutover}")).exits(exitDone)
	before := noError(c.Get[api.Workload](t.Context(), "", "web"))
	before.Labels["added"] = "elsewhere"
	before = noError(c.Replace(t.Context(), before))

	restart := f.berth("restart web", "")
	f.decideNext("")
	restart.awaitOutput("Activating")
	restart.interrupt()
	restart.exits(exitUnknown, "See `berth describe commit")
	after := noError(c.Get[api.Workload](t.Context(), "", "web"))
	if after.Spec.RestartToken == "" || !maps.Equal(after.Labels, before.Labels) || !maps.Equal(after.Annotations, before.Annotations) {
		t.Errorf("the workload was %+v, and is %+v", before, after)
	}

	stale := noError(c.PlanRestart(t.Context(), "", "web"))
	f.berth("scale web 2", "").exits(exitDone)
	if _, err := c.Commit(t.Context(), stale); !apierrors.IsConflict(err) {
		t.Errorf("a restart that would undo a later change got %v", err)
	}
}

func TestTheFirstCountOfACommitHasEveryWorkload(t *testing.T) {
	f := newFixture(t)
	var files string
	for i := range client.FewWorkloads {
		files += workloadYAML(fmt.Sprint("web", i), "replicas: 2")
	}
	commit := f.berth("commit -f -", files)
	f.decideNext("")
	commit.awaitOutput("wanted")
	commit.interrupt()
	commit.exits(exitUnknown)
	if first, _, _ := strings.Cut(commit.output(), " wanted"); !strings.HasSuffix(first, "16 tasks") {
		t.Errorf("it printed:\n%s", commit.output())
	}
}

func TestDryRunOfAnAbortedNameFails(t *testing.T) {
	f := newFixture(t)
	f.berth("commit -f - --name c1 --no-wait", workloadYAML("web")).exits(exitDone)
	f.berth("abort c1", "").exits(exitDone)
	f.berth("commit -f - --name c1 --dry-run", workloadYAML("web")).exits(exitFailed, "would fail as before", "aborted by")
}

func TestAKeyThatASecretLacksIsRefusedFirst(t *testing.T) {
	f := newFixture(t)
	f.berth("trust n1 pinned", "").exits(exitDone)
	secret := func(key string) string {
		return "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {user: hunter2, " + key + ": hunter2}}\n"
	}
	web := workloadYAML("web", "secretEnv: {DB: db/uri}")
	const want = "secretEnv.DB needs the key uri, which secret db lacks"
	f.berth("commit -f -", web+secret("url")).exits(exitFailed, "<stdin>:2", want)
	f.berth("apply -f -", web+secret("url")).exits(exitFailed, want)
	f.berth("get secrets,workloads,commits -o name", "").prints("")

	f.berth("apply -f -", secret("url")).exits(exitDone)
	trial := f.berth("commit -f - --dry-run", web)
	trial.exits(exitFailed, "would be aborted", want)
	trial.lacks("hunter2")
	trial.lacks("url")
	f.berth("commit -f - --dry-run", web+secret("uri")).exits(exitDone, "start on n1")
}

func TestARevertSaysWhichOtherWorkloadHoldsItUp(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("stuck")+workloadYAML("web", "replicas: 0")).exits(exitDone)
	f.berth("scale web 1", "").exits(exitDone)
	f.startTask("stuck", 0, crashedState(3))
	revert := f.berth("revert 2", "")
	f.decideNext("")
	revert.exits(exitFailed, "stuck: a new task has crashed 3 times")
}

func TestARevertNamesTheCrashThatAChangedWorkloadWaitsFor(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("db")+workloadYAML("web", "after: [db]")).exits(exitDone)
	f.berth("scale web 2", "").exits(exitDone)
	f.startTask("db", 0, crashedState(3))
	revert := f.berth("revert 2 --timeout 8s", "")
	f.decideNext("")
	f.plan("web", fsm.WorkloadPlan{})
	revert.exits(exitFailed, "db: a new task has crashed 3 times")
}
