package agent

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

func TestEnvironment(t *testing.T) {
	port := freePort(t)
	card := func(index string) api.Device {
		return api.Device{Name: "deck-link", Count: 1, Attributes: map[string]string{"cardIndex": index}}
	}
	n := startNode(t, job{
		id: 40, Index: 1, PriorAttempts: 2,
		spec:    "command: [env]\nmode: Batch\nenv: {PLAIN: pa$$word, LISTEN: ':$(PORT_MY_HTTP)', PATH: '/opt/bin:$(PATH)', BERTH_INDEX: x}",
		Binding: &api.Binding{GPUs: []int32{100, 102}, Ports: map[string]int32{"my-http": port}, Devices: []api.Device{card("0"), card("3")}},
		Gang:    &transport.Gang{Peers: []string{"192.0.2.1", "192.0.2.2"}, MainPorts: map[string]int32{"my-http": 81}},
	})
	n.expectEnd(40, "succeeded #3")
	want := []string{
		"BERTH_ADDRESS=127.0.0.1", "BERTH_ATTEMPT=3", "BERTH_DEVICE_DECK_LINK_CARDINDEX=0,3", "BERTH_FENCING_TOKEN=40",
		"BERTH_INDEX=1", "BERTH_MAIN_ADDRESS=192.0.2.1", "BERTH_MAIN_PORT_MY_HTTP=81", "BERTH_NODE=n1",
		"BERTH_PEERS=192.0.2.1,192.0.2.2", "BERTH_REPLICAS=2", "BERTH_SOCKET=" + socketPath(n.layout(), 40),
		"BERTH_TASK=work-1-14", "BERTH_WORKLOAD=work", "CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=100,102",
		"HOME=" + homeDir(n.layout(), 40), fmt.Sprint("LISTEN=:", port), "PATH=/opt/bin:" + usualPath, "PLAIN=pa$$word",
		fmt.Sprint("PORT_MY_HTTP=", port), "USER=work",
	}
	if diff := cmp.Diff(want, strings.Fields(n.logs(40))); diff != "" {
		t.Error(diff)
	}
}

func expand(text string, env map[string]string) string { return new(expansion).argument(text, env) }

func TestExpand(t *testing.T) {
	env := map[string]string{"A": "1", "B": "$(A)", "EMPTY": ""}
	for text, want := range map[string]string{
		"$(A)-$(A)": "1-1", "$(B)": "$(A)", "$$(A)": "$(A)", "$$$(A)": "$1", "$$": "$", "$A ${A} $": "$A ${A} $",
		"$(date +%s)": "$(date +%s)", "[$(EMPTY)]": "[]", "$(A": "$(A", "$( $$": "$( $", "$(x$(A))": "$(x$(A))", "$()": "$()",
	} {
		expect(t, text, expand(text, env), want)
	}
}

func TestSecrets(t *testing.T) {
	const password = "correct-horse-battery"
	secrets := map[string]map[string][]byte{"db": {"password": []byte(password + "\n"), "name": []byte(password), "binary": {1, 0}}}
	script := `echo dir $BERTH_SECRETS_DIR; cd $BERTH_SECRETS_DIR; echo modes $(stat -c %a . db db/password)
[ "$(cat db/password)" = "$NAME" ] && echo same; cd; ` + awaitGo
	n := startNode(t,
		job{id: 1, secrets: secrets, spec: shell(script, batch, "secrets: [db]", "secretEnv: {NAME: db/name}")},
		job{id: 2, secrets: secrets, spec: "command: [./$(NAME)]\nsecretEnv: {NAME: db/name}"},
		job{id: 3, secrets: secrets, spec: forever + "secretEnv: {NAME: db/other}"},
		job{id: 4, secrets: secrets, spec: forever + "secretEnv: {NAME: db/binary}"})
	expect(t, "the modes", n.printed(1, "modes"), "700 700 600")
	n.printed(1, "same")
	n.expectEnd(2, "failed #1 finished: cannot run ./$(NAME)")
	n.expectEnd(3, `pending #0 finished: SecretMissing the Secret "db" has no key "other"`)
	n.expectEnd(4, "pending #0 finished: SecretUnusable")
	n.touch(1, "go")
	dir := n.printed(1, "dir")
	eventually(t, "the Secrets' removal", func() bool { return !exists(dir) })
	eventually(t, "the journal", func() bool { return committedExit(t, n.config.DataDir) })
	must(t, filepath.WalkDir(n.config.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(password)) {
			t.Errorf("%s holds the Secret", path)
		}
		return nil
	}))

	n.assign(job{id: 5, secrets: secrets, spec: shell("echo bad login $NAME; exit 1", batch, "secretEnv: {NAME: db/name}")})
	expect(t, "the output", n.await(5, finished).Outcome.Output, "bad login "+strings.Repeat("*", len(password)))
}

func TestOutputHidesASecretThatHasChangedSinceTheStart(t *testing.T) {
	withPassword := func(id uint64, password string) job {
		j := job{id: id, workload: fmt.Sprint("w", id), spec: shell(awaitGo+"echo bad login $PASSWORD; exit 1", batch, "secretEnv: {PASSWORD: db/password}")}
		if password != "" {
			j.secrets = map[string]map[string][]byte{"db": {"password": []byte(password)}}
		}
		return j
	}
	n := startNode(t, withPassword(1, "first"), withPassword(2, "first"))
	n.await(1, running)
	n.await(2, running)
	n.assign(withPassword(1, "second"), withPassword(2, ""))
	for _, id := range []uint64{1, 2} {
		n.touch(id, "go")
		expect(t, "the output", n.await(id, finished).Outcome.Output, "bad login *****")
	}
}

// Each spec is within the limits, and its references stand for 100 MB.
func TestReferencesExpandNoFurtherThanExecCouldTake(t *testing.T) {
	value, variables := strings.Repeat("x", 100_000), make([]string, 1000)
	for i := range variables {
		variables[i] = fmt.Sprintf("V%d: db/key", i)
	}
	n := startNode(t,
		job{id: 1, spec: fmt.Sprintf("command: [echo, %s]\nenv: {A: %s}", strings.Repeat("$(A)", 1000), value)},
		job{id: 2, spec: fmt.Sprintf("command: [echo]\nenv: {A: %s}", strings.Repeat("$(BERTH_PEERS)", 1000)), Gang: &transport.Gang{Peers: []string{value}}},
		job{id: 3, spec: "command: [echo]\nsecretEnv: {" + strings.Join(variables, ", ") + "}", secrets: map[string]map[string][]byte{"db": {"key": []byte(value)}}})
	for id := range uint64(3) {
		n.expectEnd(id+1, "failed #1 finished: cannot run echo: its arguments and variables expand to over 6Mi")
	}
}

func TestStickyDataOutlivesItsTask(t *testing.T) {
	spec := shell(`echo $BERTH_TASK >> $BERTH_DATA_DIR/seen; echo $(cat $BERTH_DATA_DIR/seen); mkdir -p ro/sub; chmod 500 ro`, batch, "placement: {sticky: true}")
	n := startNode(t, job{id: 1, spec: spec})
	n.expectEnd(1, "succeeded")
	eventually(t, "the removal of a read-only directory", func() bool { return !exists(homeDir(n.layout(), 1)) })
	n.stop()
	n.config.EndTasksOnExit = true
	n.start()
	n.stop()
	n.start(job{id: 2, spec: spec}, job{id: 3, Index: 1, spec: spec})
	expect(t, "index 0's data", n.printed(2, "work-0-1"), "work-0-2")
	expect(t, "index 1's data", n.printed(3, "work-1-3"), "")
}

func TestArtifacts(t *testing.T) {
	const program = "#!/bin/sh\ncat settings; touch $0.ran\n"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/tool" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, program)
	}))
	defer server.Close()
	spec := func(path, content, more string) string {
		return fmt.Sprintf("mode: Batch\ncommand: [./tool]\nfiles: {settings: fine}\nartifact: {url: '%s', sha256: '%x', %s}", server.URL+path, sha256.Sum256([]byte(content)), more)
	}
	n := startNode(t, job{id: 1, spec: spec("/tool", program, "")}, job{id: 2, spec: spec("/gone", "a", "")},
		job{id: 3, spec: spec("/tool", "b", "")}, job{id: 4, spec: spec("/tool", program, "signer: AAAA, signature: AAAA")})
	n.expectEnd(1, "succeeded")
	expect(t, "the output", n.logs(1), "fine")
	n.expectEnd(2, "pending #0 finished: ArtifactUnreachable")
	n.expectEnd(3, "pending #0 finished: ArtifactMismatch")
	n.expectEnd(4, "failed #1 finished: the artifact is invalid: its signature")
}

func TestAnArchiveThatIsLeftPackedIsNamed(t *testing.T) {
	const content = "\xfd7zXZ\x00"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) }))
	t.Cleanup(server.Close)
	artifact := fmt.Sprintf("artifact: {url: '%s/app.tar.xz?token=a', sha256: '%x'}", server.URL, sha256.Sum256([]byte(content)))
	direct := job{id: 1, spec: "command: [./bin/app]\n" + artifact}
	n := startNode(t, direct, job{id: 2, spec: shell("cat app.tar.xz", batch, artifact)})
	const want = "cannot run ./bin/app: no such file or directory; app.tar.xz was left packed, since berth unpacks only tar, gzipped tar and zip"
	n.expectEnd(1, "failed #1 finished: "+want)
	expect(t, "a commit's refusal", n.refusalOf(direct), "work: "+want)
	n.expectEnd(2, "succeeded")
	expect(t, "the file", n.logs(2), content)
}

func TestStopDuringADownload(t *testing.T) {
	asked := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(asked)
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	j := job{id: 1, spec: fmt.Sprintf("%sartifact: {url: '%s', sha256: '%x'}", forever, server.URL, sha256.Sum256(nil))}
	n := startNode(t, j)
	<-asked
	n.assign(j.stopped(api.StopDeleted), job{id: 2, spec: forever})
	n.expectEnd(1, "canceled #0 finished")
	n.await(2, running)
}
