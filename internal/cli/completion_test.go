package cli

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func TestCompletionKnowsLiveNames(t *testing.T) {
	f := newFixture(t)
	f.AddNode("n2")
	f.berth("apply -f -", workloadYAML("web")+workloadYAML("db")+coreYAML("Namespace", "name: prod")+workloadYAML("ledger, namespace: prod")).exits(exitDone)
	task := f.startTask("web", 0, runningState).Name()
	for line, want := range map[string]string{
		"logs ":             "db web",
		"logs web-":         task,
		"why -n prod ":      "ledger",
		"get wo":            "workloads",
		"describe wl w":     "web",
		"delete node/":      "node/n1 node/n2",
		"drain n1 ":         "n2",
		"trust n1 n2 pi":    "pinned",
		"trust n1 p":        "paired pinned",
		"revoke node ":      "n1 n2",
		"scale web ":        "",
		"get tasks -n ":     "default prod",
		"commit --parent 2": "2",
		"get -o j":          "json",
		"get pods ":         "",
	} {
		var stdout bytes.Buffer
		args := append([]string{"__completeNoDesc", "--kubeconfig", f.kubeconfig}, strings.Split(line, " ")...)
		Run(t.Context(), args, nil, &stdout, io.Discard)
		if got := strings.Join(strings.Fields(strings.TrimSuffix(stdout.String(), ":4\n")), " "); got != want {
			t.Errorf("berth %s<Tab> offers %q, want %q", line, got, want)
		}
	}
}
