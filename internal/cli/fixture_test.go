package cli

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

// fixture is a test cluster behind a kubeconfig.
type fixture struct {
	*apitest.Cluster
	t          *testing.T
	kubeconfig string
	user       atomic.Pointer[apiserver.User] // who makes every request

	mu      sync.Mutex
	inDoubt bool // every write is made, and reported as unknown
	logs    func(*fsm.Task, api.LogOptions) io.Reader
}

func (f *fixture) Leader() apiserver.Leader { return f }

func (f *fixture) Propose(_ context.Context, command *fsm.Command) (fsm.Result, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	result := f.State().ApplyLocal(command)
	if f.inDoubt {
		return fsm.Result{}, fsm.ErrOutcomeUnknown
	}
	return result, nil
}

func (f *fixture) Logs(_ context.Context, task *fsm.Task, options api.LogOptions) (io.ReadCloser, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return io.NopCloser(f.logs(task, options)), nil
}

func (f *fixture) setLogs(logs func(*fsm.Task, api.LogOptions) io.Reader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.logs = logs
}

func noError[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newFixture has one node, n1.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Cluster: apitest.New(t), t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	f.user.Store(&apitest.Admin)
	f.AddNode("n1")

	handler := apiserver.New(apiserver.Config{Cluster: f, Secrets: f.Secrets, Logger: hclog.NewNullLogger()})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r.WithContext(apiserver.WithUser(r.Context(), *f.user.Load())))
	}))
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"berth"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der := noError(x509.CreateCertificate(rand.Reader, template, template, public, private))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	server.Config.ErrorLog = hclog.NewNullLogger().StandardLogger(nil)
	server.StartTLS()
	t.Cleanup(server.Close)

	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: noError(x509.MarshalPKCS8PrivateKey(private))})
	credentials := client.Credentials{Servers: []string{server.Listener.Addr().String()}, User: "admin", CA: certificate, Certificate: certificate, Key: key}
	if err := os.WriteFile(f.kubeconfig, noError(credentials.Kubeconfig()), 0o600); err != nil {
		t.Fatal(err)
	}
	return f
}

// plan does to a workload what the leader would.
func (f *fixture) plan(name string, plan fsm.WorkloadPlan) {
	f.t.Helper()
	meta := f.State().View().Get(api.KindWorkload, api.DefaultNamespace, name).Object()
	plan.Key, plan.UID, plan.Generation = api.Key(api.DefaultNamespace, name), meta.GetUID(), meta.GetGeneration()
	f.Apply(&fsm.Command{Plan: &fsm.Plan{Workloads: []fsm.WorkloadPlan{plan}}})
}

// startTask places an index on n1, and reports its first state.
func (f *fixture) startTask(workload string, index int32, state api.TaskState) (task *fsm.Task) {
	f.t.Helper()
	for _, other := range f.Start(workload, fsm.Start{Index: index, Node: "n1"}) {
		if task == nil || other.ID > task.ID {
			task = other
		}
	}
	f.report(task, state)
	return task
}

func (f *fixture) report(task *fsm.Task, state api.TaskState) {
	f.t.Helper()
	state.Generation = 1
	if err := state.Validate(); err != nil {
		f.t.Fatal(err)
	}
	f.Apply(&fsm.Command{Reports: []fsm.Report{{Node: "n1", Task: task.ID, State: state}}})
}

func (f *fixture) decide(commit, reason, message string) {
	f.t.Helper()
	f.await("the commit", func() bool { return f.State().View().Get(api.KindCommit, api.DefaultNamespace, commit) != nil })
	f.Decide(reason, message)
}

func (f *fixture) await(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("timed out waiting for %s", what)
		}
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// invocation is one command line, running or ended.
type invocation struct {
	f              *fixture
	line           string
	stdout, stderr lockedBuffer
	interrupt      context.CancelFunc
	code           chan int
}

func (f *fixture) berth(line, stdin string) *invocation {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	i := &invocation{f: f, line: line, interrupt: cancel, code: make(chan int, 1)}
	args := append([]string{"--kubeconfig", f.kubeconfig}, strings.Fields(line)...)
	go func() { i.code <- Run(ctx, args, strings.NewReader(stdin), &i.stdout, &i.stderr) }()
	return i
}

func (i *invocation) output() string { return i.stdout.String() + i.stderr.String() }

func (i *invocation) awaitOutput(text string) {
	i.f.t.Helper()
	i.f.await(text, func() bool { return strings.Contains(i.output(), text) })
}

// exits waits for the end, checks the code and that each text was printed, and returns standard output.
func (i *invocation) exits(code int, texts ...string) string {
	i.f.t.Helper()
	if got := <-i.code; got != code {
		i.f.t.Fatalf("berth %s: exit code %d, want %d\n%s", i.line, got, code, i.output())
	}
	for _, text := range texts {
		if !strings.Contains(i.output(), text) {
			i.f.t.Errorf("berth %s: no %q in\n%s", i.line, text, i.output())
		}
	}
	return i.stdout.String()
}

// prints is exits for a command that succeeds with exactly this standard output.
func (i *invocation) prints(want string) {
	i.f.t.Helper()
	if got := i.exits(exitDone); got != want {
		i.f.t.Errorf("berth %s: printed\n%q, want\n%q", i.line, got, want)
	}
}

func workloadYAML(name string, fields ...string) string {
	return "---\n{apiVersion: berth.dev/v1, kind: Workload, metadata: {name: " + name + "}, spec: {" +
		strings.Join(append(fields, "command: [app]"), ", ") + "}}\n"
}

func coreYAML(kind, metadata string) string {
	return "---\n{apiVersion: v1, kind: " + kind + ", metadata: {" + metadata + "}}\n"
}

var (
	runningState = api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Ready: true, Available: true}
	doneState    = api.TaskState{Phase: api.PhaseSucceeded, Attempt: 1, Finished: true, Outcome: &api.Outcome{ExitCode: new(int32(0))}}
)

func crashedState(attempt uint32) api.TaskState {
	outcome := &api.Outcome{ExitCode: new(int32(7)), Error: "exit code 7", Output: "no database\n\x1b[2Jgiving up\n"}
	return api.TaskState{Phase: api.PhaseFailed, Attempt: attempt, Outcome: outcome}
}

// lacks is for an invocation that has ended.
func (i *invocation) lacks(text string) {
	i.f.t.Helper()
	if strings.Contains(i.output(), text) {
		i.f.t.Errorf("berth %s: %q in\n%s", i.line, text, i.output())
	}
}

// decideNext waits for a Commit to hold the catalog, and commits it or aborts it for a reason.
func (f *fixture) decideNext(reason string) {
	f.t.Helper()
	f.await("a commit", func() bool { return f.State().View().NextCommit(api.DefaultNamespace) != nil })
	f.Decide(reason, "it is gone")
}
