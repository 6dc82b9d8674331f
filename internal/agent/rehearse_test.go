package agent

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

// refusalOf is the node's answer to a Commit of these jobs.
func (n *node) refusalOf(jobs ...job) string {
	m := message(false, jobs...)
	request := &transport.Prepare{Templates: m.Templates}
	for _, task := range m.Tasks {
		request.Checks = append(request.Checks, transport.Check{Template: task.Template, Index: task.Index, Binding: task.Binding})
	}
	if err := n.Prepare(n.Context(), request); err != nil {
		return err.Error()
	}
	return ""
}

func TestPrepareSaysWhatIsLacking(t *testing.T) {
	n := startNode(t)
	const script = "#!/bin/sh\necho fetched\n"
	var fetches atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		fmt.Fprint(w, script)
	}))
	defer server.Close()
	artifact := func(content string) string {
		return fmt.Sprintf("\nartifact: {url: %s/tool, sha256: '%x'}", server.URL, sha256.Sum256([]byte(content)))
	}
	cases := map[string]string{
		forever:                                 "",
		"command: [berth]":                      "",
		"command: [nothing]":                    "cannot run nothing: no such executable",
		"command: [/no/thing]":                  "cannot run /no/thing: no such file",
		"command: [/etc/passwd]":                "cannot run /etc/passwd: permission denied",
		"command: [/tmp]":                       "cannot run /tmp: is a directory",
		"command: [./sh]\nworkingDir: /bin":     "",
		forever + "workingDir: /nowhere":        "workingDir: /nowhere is not a directory",
		forever + "user: nobody":                `the user "nobody" is not allowed`,
		forever + "novelty: 1":                  "this node's berth cannot read the spec",
		"command: [./a]\nfiles: {a: '#!/x'}":    "",
		"command: [./a]\nfiles: {a: text}":      "cannot run ./a: permission denied",
		"command: [$(P)]\nsecretEnv: {P: s/k}":  "",
		"command: [./tool]" + artifact(script):  "",
		"command: [./other]" + artifact(script): "cannot run ./other: no such file",
		"command: [./tool]" + artifact("else"):  "fetch " + server.URL + "/tool: sha256 mismatch",
	}
	if os.Geteuid() == 0 {
		private := filepath.Join(t.TempDir(), "private")
		must(t, os.WriteFile(private, []byte(script), 0o700))
		cases["command: ["+private+"]"] = "cannot run " + private + ": permission denied"
	}
	for spec, want := range cases {
		got := n.refusalOf(job{workload: "fine", spec: forever}, job{workload: "web", spec: spec})
		if want == "" && got != "" || want != "" && !strings.HasPrefix(got, "web: "+want) {
			t.Errorf("%s\ngot %q, want %q", spec, got, want)
		}
	}
	left, err := os.ReadDir(n.layout().Tasks())
	must(t, err)
	expect(t, "the directories and processes left", len(left)+n.children(), 0)

	before := fetches.Load()
	n.assign(job{id: 1, spec: batch + "\ncommand: [./tool]" + artifact(script)})
	n.expectEnd(1, "succeeded")
	expect(t, "the downloads for the start", fetches.Load()-before, 0)
}

func TestPrepareAcceptsAPortOnlyIfItIsFreeOrOurs(t *testing.T) {
	port := freePort(t)
	server := job{id: 1, Binding: &api.Binding{Ports: map[string]int32{"http": port}},
		spec: "command: [berth, serve, $(PORT_HTTP)]\nresources: {ports: [{name: http}]}\nready: {tcp: {port: http}}"}
	n := startNode(t, server)
	n.await(1, ready)
	expect(t, "the refusal", n.refusalOf(server), "")

	outsider, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer outsider.Close()
	port = int32(outsider.Addr().(*net.TCPAddr).Port)
	server.Binding = &api.Binding{Ports: map[string]int32{"http": port}}
	expect(t, "the refusal of a port that can be picked again", n.refusalOf(server), "")
	server.spec = fmt.Sprintf("command: [berth]\nresources: {ports: [{name: http, port: %d}]}", port)
	expect(t, "the refusal", n.refusalOf(server), fmt.Sprintf("work: port %d/tcp is in use by something outside berth", port))
}
