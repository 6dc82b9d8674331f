package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

const patience = time.Minute

// The test binary stands in for berth: as the keeper, as an agent to kill, and as the program of tasks.
func TestMain(m *testing.M) {
	var err error
	switch args := append(os.Args[1:], ""); args[0] {
	case "keeper":
		err = keeper.Main(args[2])
	case "agent":
		err = runChildAgent(args[1], args[2] == "tethered", args[3])
	case "serve":
		err = http.ListenAndServe("127.0.0.1:"+args[1], http.FileServer(http.Dir(".")))
	case "call":
		err = callJobSocket(args[1], args[2])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0) // os.Exit waits a second under the race detector
}

func runChildAgent(dataDir string, tethered bool, spec string) error {
	link := newFakeLink()
	go func() {
		node := <-link.node
		node.Leased([]uint64{1}, uptime.Now().Add(time.Hour))
		node.Assign(message(true, job{id: 1, spec: spec}))
	}()
	return Run(context.Background(), Config{Name: "n1", DataDir: dataDir, EndTasksOnExit: tethered}, link)
}

func callJobSocket(method, path string) error {
	status, body, err := askSocket(os.Getenv("BERTH_SOCKET"), method, path)
	fmt.Println(status, body)
	return err
}

func askSocket(socket, method, path string) (int, string, error) {
	return sendToSocket(socket, method, path, "")
}

func sendToSocket(socket, method, path, content string) (int, string, error) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	request, _ := http.NewRequest(method, "http://berth"+path, strings.NewReader(content))
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

// fakeLink plays the leader's end.
type fakeLink struct {
	node chan uplink.Node

	mu      sync.Mutex
	facts   api.Facts
	reports map[uint64][]api.TaskState
	running int
	// onPut, if set, decides each put's outcome.
	onPut      func(data string) error
	checkpoint []byte
}

func newFakeLink() *fakeLink {
	return &fakeLink{node: make(chan uplink.Node, 1), reports: map[uint64][]api.TaskState{}}
}

func (l *fakeLink) Run(ctx context.Context, node uplink.Node) error {
	l.node <- node
	<-ctx.Done()
	return nil
}

func (l *fakeLink) Address() string { return "127.0.0.1" }

func (l *fakeLink) SetFacts(facts api.Facts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.facts = facts
}

func (l *fakeLink) Report(task uint64, state api.TaskState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reports[task] = append(l.reports[task], state)
	if state.Available {
		l.running++
	}
}

func (l *fakeLink) Endpoints(_ context.Context, task uint64, workload string) ([]api.Endpoint, error) {
	if workload != "db" {
		return nil, uplink.ErrNoWorkload
	}
	return []api.Endpoint{{Task: fmt.Sprint("asked-by-", task), Host: "192.0.2.1", Port: 5432}}, nil
}

func (l *fakeLink) GetCheckpoint(context.Context, uint64) ([]byte, bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkpoint, l.checkpoint != nil, nil
}

func (l *fakeLink) PutCheckpoint(_ context.Context, _ uint64, data []byte) error {
	l.mu.Lock()
	decide := l.onPut
	l.mu.Unlock()
	if decide != nil {
		if err := decide(string(data)); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkpoint = data
	return nil
}

func (l *fakeLink) setOnPut(decide func(data string) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onPut = decide
}

func (l *fakeLink) history(task uint64) []api.TaskState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reports[task]
}

// job is an assignment with its workload's spec, in YAML.
type job struct {
	transport.Assignment
	id       uint64
	workload string
	spec     string
	secrets  map[string]map[string][]byte
}

func (j job) stopped(reason api.StopReason) job {
	j.Generation, j.Stop = max(j.Generation, 1)+1, reason
	return j
}

// shell is a spec that runs a script, with more fields after it.
func shell(script string, more ...string) string {
	quoted, _ := json.Marshal(strings.ReplaceAll(script, "$", "$$"))
	return fmt.Sprintf("command: [sh, -c, %s]\n%s", quoted, strings.Join(more, "\n"))
}

func message(full bool, jobs ...job) *transport.Assignments {
	m := &transport.Assignments{Full: full}
	for i, j := range jobs {
		if i == 0 || j.spec != jobs[i-1].spec || j.workload != jobs[i-1].workload {
			spec, err := yaml.YAMLToJSON([]byte(j.spec))
			if err != nil {
				panic(err)
			}
			m.Templates = append(m.Templates, transport.Template{Namespace: "test", Workload: cmp.Or(j.workload, "work"), Spec: spec, Secrets: j.secrets})
		}
		j.ID, j.Template, j.Generation = j.id, int32(len(m.Templates)-1), max(j.Generation, 1)
		m.Tasks = append(m.Tasks, j.Assignment)
	}
	return m
}

// node is an agent in this process, with a real keeper.
type node struct {
	testing.TB
	uplink.Node
	config Config
	link   *fakeLink
	stop   func()
}

// newNode makes a node whose data directory is private, and too long for a socket's path.
func newNode(t testing.TB) *node {
	private := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	must(t, os.Mkdir(private, 0o700))
	n := &node{TB: t, config: Config{Name: "n1", DataDir: filepath.Join(private, "data")}, stop: func() {}}
	t.Cleanup(func() {
		n.stop()
		must(t, keeper.Shutdown(context.Background(), n.config.DataDir))
		if log, _ := os.ReadFile(filepath.Join(n.config.DataDir, "keeper", "log")); len(log) > 0 {
			t.Errorf("the keeper said:\n%s", log)
		}
		if work, _ := os.Readlink(filepath.Join(n.config.DataDir, "work")); work != "" {
			must(t, os.RemoveAll(work))
		}
	})
	return n
}

func startNode(t *testing.T, jobs ...job) *node {
	t.Parallel()
	n := newNode(t)
	n.start(jobs...)
	return n
}

// start runs an agent, and gives it a full set of assignments.
func (n *node) start(jobs ...job) {
	n.startCutOff()
	n.Assign(message(true, jobs...))
}

// startCutOff runs an agent that has no leader yet.
func (n *node) startCutOff() {
	n.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	link, done := newFakeLink(), make(chan error, 1)
	go func() { done <- Run(ctx, n.config, link) }()
	select {
	case n.Node = <-link.node:
	case err := <-done:
		cancel()
		n.Fatal(err)
	}
	n.link, n.stop = link, sync.OnceFunc(func() {
		cancel()
		must(n, <-done)
		for task, states := range link.reports {
			for _, state := range states {
				if err := state.Validate(); err != nil {
					n.Errorf("task %d reported %s: %v", task, describe(state), err)
				}
			}
		}
	})
}

func (n *node) assign(jobs ...job) { n.Assign(message(false, jobs...)) }

func (n *node) layout() keeper.Layout {
	a := n.Node.(*agent)
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.layout
}

func (n *node) keeperPID() int {
	for _, pid := range processesWith("keeper\x00--data-dir\x00" + n.config.DataDir + "\x00") {
		if parent := parentOf(pid); !strings.Contains(commandLine(parent), "keeper\x00") { // not a child about to exec
			return pid
		}
	}
	return 0
}

func (n *node) killKeeper() {
	pid := n.keeperPID()
	if pid == 0 {
		n.Fatal("there is no keeper")
	}
	must(n, syscall.Kill(pid, syscall.SIGKILL))
	eventually(n, "the keeper's end", func() bool { return !alive(pid) })
}

// await waits until a task's latest report passes a test.
func (n *node) await(task uint64, test func(api.TaskState) bool) (state api.TaskState) {
	n.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if states := n.link.history(task); len(states) > 0 {
			if state = states[len(states)-1]; test(state) {
				return state
			} else if state.Finished {
				break
			}
		}
	}
	n.Fatalf("task %d is %s; its output is %q", task, describe(state), n.logs(task))
	return state
}

func running(s api.TaskState) bool  { return s.Phase == api.PhaseRunning }
func ready(s api.TaskState) bool    { return s.Ready }
func unready(s api.TaskState) bool  { return running(s) && !s.Ready }
func finished(s api.TaskState) bool { return s.Finished }

func describe(s api.TaskState) string {
	text := fmt.Sprintf("%s #%d", s.Phase, s.Attempt)
	for flag, set := range []bool{s.Ready, s.Available, s.Finished, s.Outcome != nil && s.Outcome.Retry} {
		if set {
			text += []string{" ready", " available", " finished", " retry"}[flag]
		}
	}
	if o := s.Outcome; o != nil {
		if o.ExitCode != nil {
			text += fmt.Sprint(" code ", *o.ExitCode)
		}
		text = strings.TrimSuffix(text+": "+strings.TrimSpace(o.Refusal+" "+o.Error), ": ")
	}
	return text
}

// expectEnd waits for a task to finish, and checks how the description of that begins.
func (n *node) expectEnd(task uint64, want string) api.TaskState {
	n.Helper()
	state := n.await(task, finished)
	if got := describe(state); !strings.HasPrefix(got, want) {
		n.Fatalf("task %d ended as %q, want %q; its output is %q", task, got, want, n.logs(task))
	}
	return state
}

func (n *node) logs(task uint64, options ...api.LogOptions) string {
	var out bytes.Buffer
	must(n, n.WriteLogs(context.Background(), task, append(options, api.LogOptions{})[0], &out))
	return out.String()
}

// printed waits for a task to print a line that starts with a word, and gives the rest of it.
func (n *node) printed(task uint64, word string) (rest string) {
	n.Helper()
	eventually(n, "a line with "+word, func() bool {
		_, after, _ := strings.Cut("\n"+n.logs(task), "\n"+word)
		var whole bool
		rest, _, whole = strings.Cut(after, "\n")
		return whole
	})
	return strings.TrimSpace(rest)
}

func (n *node) printedPIDs(task uint64) (pids []int) {
	for word := range strings.FieldsSeq(n.printed(task, "pids")) {
		pid, err := strconv.Atoi(word)
		must(n, err)
		pids = append(pids, pid)
	}
	return pids
}

// touch makes a file in a task's directory, which is how tests tell scripts to go on.
func (n *node) touch(task uint64, name string) {
	must(n, os.WriteFile(filepath.Join(homeDir(n.layout(), task), name), nil, 0o644))
}

const awaitGo = "while [ ! -e go ]; do sleep 0.02; done; "

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// stat is the fields of /proc/PID/stat from the state on, or nil.
func stat(pid int) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.CutLast(string(data), ") ")
	return strings.Fields(rest)
}

func alive(pid int) bool {
	fields := stat(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

func parentOf(pid int) int {
	parent, _ := strconv.Atoi(append(stat(pid), "", "")[1])
	return parent
}

func commandLine(pid int) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(data)
}

func processesWith(text string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.Contains(commandLine(pid), text) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func freePort(t testing.TB) int32 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return int32(listener.Addr().(*net.TCPAddr).Port)
}
