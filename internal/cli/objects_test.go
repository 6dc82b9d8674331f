package cli

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func TestUsageErrorsExit2(t *testing.T) {
	f := newFixture(t)
	for line, want := range map[string]string{
		"comit":                            "commit",
		"get":                              "name a kind",
		"get pods":                         "the kinds are workloads",
		"get tasks -o xml":                 "use json, yaml",
		"get tasks,nodes -w":               "one kind",
		"get task/a b":                     "KIND/NAME",
		"get tasks -l =(":                  "--selector",
		"apply web.yaml":                   "put -f before",
		"commit":                           "-f FILE",
		"commit -f - --timeout 0s":         "above zero",
		"delete workloads":                 "--all",
		"scale web many":                   "whole number",
		"trust n1 fully":                   "discovered, paired or pinned",
		"revoke artifact abc":              "64 hex digits",
		"revoke planet earth":              "Unsupported value",
		"token":                            "create",
		"secret create a --from-literal b": "KEY=VALUE",
		"run":                              "give a command",
		"run --memory 512m app":            "512Mi",
		"run --memory 512 app":             "is counted in bytes",
		"drain":                            "drain needs NODE...",
	} {
		if out := f.berth(line, "").exits(exitUsage, want); out != "" {
			t.Errorf("berth %s printed %q as data", line, out)
		}
	}
}

func TestEveryCommandHasASummaryAndItsOwnExample(t *testing.T) {
	for _, section := range new(app).sections() {
		for _, cmd := range section.commands {
			if !cmd.Hidden && (cmd.Short == "" || !strings.Contains(cmd.Example, "berth "+cmd.Name())) {
				t.Errorf("%s lacks a summary or an example", cmd.Name())
			}
		}
	}
}

func TestApplyChangesNothingUnlessAllIsValid(t *testing.T) {
	f := newFixture(t)
	good := workloadYAML("a")
	f.berth("apply -f -", good+workloadYAML("b", "replicas: -1")).exits(exitFailed, "<stdin>:4", "spec.replicas")
	f.berth("apply -f -", good+workloadYAML("b, namespace: absent")).exits(exitFailed, "<stdin>:4", "absent", "Nothing was changed")
	f.berth("apply -f -", good+workloadYAML("b", "after: [c]")+workloadYAML("c", "after: [b]")).exits(exitFailed, "cycle")
	f.berth("apply -f - -n default", good+workloadYAML("b, namespace: other")).exits(exitFailed, "but -n says default")
	f.berth("apply -f -", "# nothing").exits(exitFailed, "no object")
	f.berth("apply -f - --dry-run", good).prints("workload/a created (dry run)\n")
	f.berth("get workloads -A -o name", "").prints("")
}

func TestApplyGetDelete(t *testing.T) {
	f := newFixture(t)
	files := workloadYAML("a, labels: {tier: web}") + workloadYAML("b, namespace: prod") + coreYAML("Namespace", "name: prod")
	f.berth("get workloads -o json", "").exits(exitDone, `"items": []`)
	f.berth("apply -f -", files).prints("namespace/prod created\nworkload/a created\nworkload/b created\n")
	f.berth("scale workload/a 3", "").prints("workload/a scaled to 3\n")
	for _, format := range []string{"json", "yaml"} {
		dump := f.berth("get wl -A -o "+format, "").exits(exitDone)
		f.berth("apply -f -", dump).prints("workload/a unchanged\nworkload/b unchanged\n")
	}
	f.berth("apply -f - -o json", files).exits(exitDone, `"result": "configured"`)
	f.berth("get wl -A", "").exits(exitDone, "NAMESPACE   NAME", "prod        b")
	f.berth("get wl,nodes -o name", "").prints("workload/a\nnode/n1\n")
	f.berth("get wl -A -l tier=web -o name", "").prints("workload/a\n")
	f.berth("get workload/a workload/z node/n1", "").exits(exitFailed, "\na ", "\nn1 ", `"z" not found`)
	f.berth("history", "").exits(exitDone, "create a", "update a")

	watch := f.berth("get workloads -w", "")
	watch.awaitOutput("\na ")
	f.berth("delete -f - --wait", files).prints("workload/b deleted\nworkload/a deleted\nnamespace/prod deleted\n")
	watch.awaitOutput("(deleted)")
	watch.interrupt()
	watch.exits(exitDone)
	f.berth("delete workload a", "").exits(exitFailed, "not found")
	f.berth("delete workload a --ignore-not-found", "").prints("")
}

func TestApplyRemovesOnlyWhatTheFileDropped(t *testing.T) {
	f := newFixture(t)
	labels := func() map[string]string {
		return f.State().View().Get(api.KindWorkload, api.DefaultNamespace, "a").Object().GetLabels()
	}
	f.berth("apply -f -", workloadYAML("a, labels: {tier: web, canary: yes}, annotations: {note: old}")).exits(exitDone)
	c := noError(client.New(f.kubeconfig))
	defer c.Close()
	labelled := noError(c.Get[api.Workload](t.Context(), "", "a"))
	labelled.Labels["team"] = "video"
	noError(c.Replace(t.Context(), labelled))
	f.berth("apply -f -", workloadYAML("a, labels: {tier: db}")).prints("workload/a configured\n")
	if want := map[string]string{"tier": "db", "team": "video"}; !maps.Equal(labels(), want) {
		t.Errorf("the labels are %v, want %v", labels(), want)
	}
	if out := f.berth("describe workload a", "").exits(exitDone); strings.Contains(out, "Annotations") {
		t.Errorf("an annotation is left:\n%s", out)
	}
	f.berth("apply -f -", workloadYAML("a")).prints("workload/a configured\n")
	f.berth("apply -f -", workloadYAML("a")).prints("workload/a unchanged\n")
	if want := map[string]string{"team": "video"}; !maps.Equal(labels(), want) {
		t.Errorf("the labels are %v, want %v", labels(), want)
	}
}

func TestDescribeNodeCountsWhatEachTaskWasStartedWith(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web", "resources: {cpu: 750m}")).exits(exitDone)
	f.startTask("web", 0, runningState)
	f.berth("apply -f -", workloadYAML("web", "resources: {cpu: 100m}")).exits(exitDone)
	f.startTask("web", 0, runningState)
	f.berth("describe node n1", "").exits(exitDone, "750m", "100m", "850m")
}

func TestUnknownOutcomeExits3(t *testing.T) {
	f := newFixture(t)
	f.mu.Lock()
	f.inDoubt = true
	f.mu.Unlock()
	f.berth("secret create db --from-literal a=b", "").exits(exitUnknown, "may have been made")
}

func TestSecretCreate(t *testing.T) {
	f := newFixture(t)
	f.berth("secret create db --from-literal url=a=b,c --from-file key=-", "hunter2\n").prints("secret/db created\n")
	var secret api.Secret
	if err := json.Unmarshal([]byte(f.berth("get secret db -o json", "").exits(exitDone)), &secret); err != nil {
		t.Fatal(err)
	}
	if string(secret.Data["url"]) != "a=b,c" || string(secret.Data["key"]) != "hunter2\n" {
		t.Errorf("stored %q", secret.Data)
	}
	if out := f.berth("describe secret db", "").exits(exitDone, "8 bytes"); strings.Contains(out, "hunter2") {
		t.Error("describe printed the data")
	}
	f.berth("secret create db", "new").exits(exitFailed, "--replace")
	f.berth("secret create db --replace", "new").prints("secret/db configured\n")
	f.berth("secret create big", strings.Repeat("x", api.MaxDataBytes+1)).exits(exitFailed, "Too long")
}

func TestNodeCommands(t *testing.T) {
	f := newFixture(t)
	spec := func() api.NodeSpec { return f.State().View().Get(api.KindNode, "", "n1").Object().(*api.Node).Spec }
	f.berth("drain n1 n9", "").exits(exitFailed, `"n9" not found`)
	if spec().Unschedulable {
		t.Error("a drain with a misspelt name cordoned a node")
	}
	f.berth("cordon n1", "").prints("node/n1 cordoned\n")
	f.berth("trust n1 pinned", "").prints("node/n1 is pinned\n")
	if got := spec(); !got.Unschedulable || got.Trust != api.TrustPinned {
		t.Errorf("got %+v", got)
	}
	drain := f.berth("drain n1", "")
	f.await("the drain", func() bool { return spec().Drain != nil })
	f.berth("uncordon n1", "").prints("node/n1 uncordoned\n")
	drain.exits(exitFailed, "canceled")
	f.berth("revoke package acme/encode", "").exits(exitDone, "created")
	f.berth("revoke package acme/encode", "").exits(exitDone, "unchanged")
}

func TestDescribeShowsClaimsErrorsAndEvents(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web", "replicas: 2", "resources: {cpu: 750m, memory: 1Gi}")).exits(exitDone)
	f.startTask("web", 0, runningState)
	task := f.startTask("web", 1, crashedState(2))
	about := corev1.ObjectReference{Kind: "Workload", Namespace: api.DefaultNamespace, Name: "web"}
	f.Events().Record(time.Now(), about, corev1.EventTypeWarning, "Crashed", "bell\a")
	out := f.berth("describe workload web", "").exits(exitDone, "2 wanted", task.Name(), "| no database", `\x1b[2Jgiving up`, `bell\a`)
	out += f.berth("describe task/"+task.Name(), "").exits(exitDone, "exit code 7")
	out += f.berth("describe node n1", "").exits(exitDone, "1500m", "2Gi", task.Name())
	if strings.ContainsAny(out, "\x1b\a") {
		t.Errorf("control characters reached the terminal: %q", out)
	}
}
