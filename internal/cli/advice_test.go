package cli

import (
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
)

func TestSlipsInArgumentsAreNamed(t *testing.T) {
	f := newFixture(t)
	for line, want := range map[string]string{
		"revert":        "revert needs VERSION",
		"scale web":     "scale needs WORKLOAD and COUNT",
		"why a b":       "why takes 1 argument, not 2",
		"server remove": "remove needs NAME",
		"status web":    "`berth describe workload NAME`",
		"audit web":     `unexpected argument "web"`,
		"undrain n1":    "uncordon",
		"get pods":      "for a pod is task",
		"get servers":   "`berth status` lists the servers",
		"delete web":    "`berth delete workload NAME`",
		"describe web":  "The kind comes before any name",
	} {
		f.berth(line, "").exits(exitUsage, want)
	}
	for _, cmd := range commandsUnder(new(app).rootCommand()) {
		if err := cmd.ValidateArgs(nil); err != nil && strings.Contains(err.Error(), cmd.Name()+" needs -") {
			t.Errorf("%s names a flag as its argument: %v", cmd.CommandPath(), err)
		}
	}
}

func TestAVersionThatIsNotKeptLeadsToTheHistory(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", coreYAML("Namespace", "name: prod")).exits(exitDone)
	for _, line := range []string{"history 99", "revert 99", "revert 99 --dry-run"} {
		f.berth(line, "").exits(exitFailed, "99; `berth history` lists the versions")
		f.berth(line+" -n prod", "").exits(exitFailed, "99; `berth history -n prod` lists the versions")
	}
}

func TestAMissingNamespaceComesWithTheWayToCreateIt(t *testing.T) {
	f := newFixture(t)
	const advice = "can create it: echo '"
	f.berth("get workloads -n video", "").exits(exitDone, "That namespace does not exist")
	f.berth("commit -f - -n video --dry-run", workloadYAML("a")).exits(exitFailed, "not found; `berth get namespaces` lists them\nNothing was changed", advice)
	f.berth("user create bo --role operator -n video", "").exits(exitDone, "bo cannot create it", advice)
	deletion := f.berth("delete namespace video", "")
	deletion.exits(exitFailed, "not found")
	deletion.lacks(advice)

	commit := f.berth("commit -f - -n video", workloadYAML("a"))
	commit.exits(exitFailed, advice)
	_, rest, _ := strings.Cut(commit.output(), advice)
	manifest, _, _ := strings.Cut(rest, "' | berth apply -f -")
	f.berth("apply -f -", manifest).prints("namespace/video created\n")
	get := f.berth("get workloads -n video", "")
	get.exits(exitDone, "No workloads found")
	get.lacks("does not exist")
	if got := creationAdvice("a'; reboot #"); got != "" {
		t.Errorf("a command was made of a name that is not one: %s", got)
	}
}

func TestTrustTakesSeveralNodesOrNone(t *testing.T) {
	f := newFixture(t)
	f.AddNode("n2")
	f.berth("trust n1 n9 discovered", "").exits(exitFailed, `"n9" not found`)
	f.berth("get nodes --field-selector spec.trust=discovered -o name", "").prints("")
	f.berth("trust n1 n2 discovered", "").exits(exitDone)
	f.berth("get nodes --field-selector spec.trust=discovered -o name", "").prints("node/n1\nnode/n2\n")
}

func TestAWaitThatEndsAfterCommittedGivesTheWayBack(t *testing.T) {
	f := newFixture(t)
	commit := f.berth("commit -f - --name c1", workloadYAML("web"))
	f.decide("c1", "", "")
	commit.awaitOutput("Activating")
	commit.interrupt()
	commit.exits(exitUnknown, "as version 1. `berth revert 0` takes it back", "--name c1")
}

func TestTheWayBackWarnsOfAReleaseThatNeverBecameActive(t *testing.T) {
	f := newFixture(t)
	const warning = "Version 1 never became active either"
	first := f.berth("commit -f - --name c1", workloadYAML("web"))
	f.decide("c1", "", "")
	f.startTask("web", 0, crashedState(3))
	first.exits(exitFailed, "`berth revert 0`")
	first.lacks("never became active")

	fix := workloadYAML("web", "env: {A: b}")
	second := f.berth("commit -f - --name c2", fix)
	f.decide("c2", "", "")
	second.awaitOutput("Activating")
	second.interrupt()
	second.exits(exitUnknown, "`berth revert 1`", warning)
	f.startTask("web", 0, crashedState(3))
	f.berth("commit -f - --name c2", fix).exits(exitFailed, "`berth revert 1`", warning)
}

func TestACommitOfWhatIsStoredSaysSo(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
	commit := f.berth("commit -f - --name c1", workloadYAML("web"))
	commit.awaitOutput("commit/c1: no workload's spec changes")
	commit.interrupt()
	commit.exits(exitUnknown)
}

func TestRestartOfScheduledWorkSaysHowToRunIt(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("nightly", "mode: Batch", "schedule: {cron: '@daily'}")).exits(exitDone)
	f.berth("restart nightly", "").exits(exitDone, "berth run --from nightly")
}

func TestAnExpiredDrainNamesWhatIsLeft(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")+workloadYAML("done", "mode: Batch")).exits(exitDone)
	f.startTask("web", 0, runningState)
	f.startTask("done", 0, doneState)
	drain := f.berth("drain n1", "")
	node := func() *fsm.Node { return f.State().View().Get(api.KindNode, "", "n1").(*fsm.Node) }
	f.await("the drain", func() bool { return node().Object().(*api.Node).Spec.Drain != nil })
	expired := fsm.DrainState{Revision: node().Drain.Revision, Phase: api.DrainExpired, Remaining: 1}
	f.Apply(&fsm.Command{Plan: &fsm.Plan{Drains: []fsm.DrainProgress{{Node: "n1", State: expired}}}})
	drain.exits(exitFailed, "at the deadline", "web has not left; see `berth why web`")
	drain.lacks("why done")
}

func TestInitSaysWhereServersMustListen(t *testing.T) {
	f := newFixture(t)
	for servers, want := range map[string]string{
		"127.0.0.1,127.0.0.2":           "--expect 2\n",
		"127.0.0.1:9000,127.0.0.2:9000": "--expect 2 --bind :9000\n",
		"127.0.0.1,127.0.0.1:9000":      "--expect 2 --bind :ITS_PORT\n",
	} {
		f.berth("init "+t.TempDir()+" --server "+servers, "").exits(exitDone, want)
	}
}

func TestANounFirstLeadsToBerthsCommand(t *testing.T) {
	f := newFixture(t)
	for line, want := range map[string]string{
		"secret list":          "`berth get secrets` lists them",
		"secret rm db":         "`berth delete secret NAME`",
		"secret update db":     "--replace",
		"secret craete db":     "which has only create",
		"user list -A":         "keeps no list of users",
		"user show ana":        "keeps no list of users",
		"user delete ana":      "`berth revoke user NAME`",
		"token revoke abc":     "`berth revoke token ID`",
		"server list":          "`berth status` lists the servers",
		"commit list":          "`berth get commits`",
		"nodes":                "`berth get nodes`",
		"-n prod workloads ls": "`berth get workloads`",
		"node drain n1":        "`berth drain --help`",
		"job inspect web":      "`berth describe workload NAME`",
	} {
		f.berth(line, "").exits(exitUsage, want)
	}
	for _, line := range []string{"commit", "scale secret", "secret create"} {
		mistake := f.berth(line, "")
		mistake.exits(exitUsage)
		mistake.lacks("lists them")
	}
}

func TestRefusalsAreInPlainWords(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web", "after: [db]")+coreYAML("Secret", "name: db")).exits(exitDone)
	f.berth("apply -f -", workloadYAML("db", "after: [web]")).exits(exitFailed, `: workload "db" is invalid: spec.after`)
	f.berth("commit -f - --name c1 --no-wait", workloadYAML("web")).exits(exitDone)
	for line, want := range map[string]string{
		"commit -f - --name c1":            "berth: commit \"c1\": this name was used for another plan\nGive another --name",
		"commit -f - --parent 7":           "not at the parent 7\n`berth history` shows",
		"commit -f - --parent 7 --dry-run": "Nothing was changed\n`berth history` shows",
		"scale web 2":                      "berth: workload \"web\": commit c1 holds the catalog",
		"delete commit c1":                 "berth: commit \"c1\": it has not finished\n`berth abort`",
		"delete namespace default":         "berth: namespace \"default\": it always exists",
		"delete workload absent":           "berth: workload \"absent\" not found; `berth get workloads`",
		"secret create db":                 "berth: secret \"db\" already exists",
	} {
		refused := f.berth(line, workloadYAML("other"))
		refused.exits(exitFailed, want)
		refused.lacks(api.Group)
	}

	f.user.Store(&apiserver.User{Name: "vi", Role: apiserver.Viewer})
	f.berth("get secrets", "").exits(exitFailed, "berth: user \"vi\" cannot list secrets: a viewer has no access to secrets\nAn admin gives")
	f.berth("token create", "").exits(exitFailed, "berth: user \"vi\" cannot create tokens")
	f.berth("cordon n1", "").exits(exitFailed, "berth: node \"n1\": user \"vi\" cannot patch nodes")

	const tasks = "task web-0-1 on n1, attempt 1, failed: Config \"a\" not found: Nodes: 3: bin/events not found"
	if got := plainWords(tasks); got != tasks {
		t.Errorf("a task's own words became %q", got)
	}
}

func TestAnotherSchedulersWordGetsASuggestion(t *testing.T) {
	newFixture(t).berth("rollout undo", "").exits(exitUsage, "Did you mean", "revert")
}

func TestMistakesFailAndSayWhatToDo(t *testing.T) {
	f := newFixture(t)
	f.berth("completion", "").exits(exitUsage, "bash, zsh")
	f.berth("completion tcsh", "").exits(exitUsage, "tcsh")
	f.berth("help comit", "").exits(exitUsage, "Did you mean", "commit")
	f.berth("help commit", "").exits(exitDone, "--prune")
	f.berth("scale web 2 -n prod", "").exits(exitFailed, `"web" not found`, "`berth get workloads -n prod`")
	f.berth("why web -n prod", "").exits(exitFailed, "`berth get workloads,tasks -n prod`")
	f.berth("top nodes", "").exits(exitFailed, `"nodes" not found`, "`berth top` alone")
	f.berth("describe node n9 -n prod", "").exits(exitFailed, "`berth get nodes`")
}

func TestAWorkloadsNameLeadsToItsTasks(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
	task := f.startTask("web", 0, runningState)
	const way = "get tasks -l berth.dev/workload=web"
	f.berth("get tasks web", "").exits(exitFailed, "web is a workload; `berth "+way+"`")
	f.berth(way, "").exits(exitDone, task.Name())
	other := f.berth("get tasks db", "")
	other.exits(exitFailed, "not found")
	other.lacks("is a workload")
}

func TestTheRuleForANameIsInWords(t *testing.T) {
	f := newFixture(t)
	for file, want := range map[string]string{
		workloadYAML("Web_1"):                                `"Web_1": must have only lower-case letters, digits, '-' or '.', and must start and end with a letter or digit` + "\n",
		coreYAML("Namespace", "name: A"):                     "must have only lower-case letters, digits or '-', and",
		coreYAML("Namespace", "name: a, labels: {b: 'c d'}"): "with a letter or digit\n",
	} {
		refusal := f.berth("apply -f -", file)
		refusal.exits(exitFailed, want)
		refusal.lacks("regex")
	}
}
