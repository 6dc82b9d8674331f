package test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// stageScript is a Cutover stage. It asks the test before it is ready and before it answers a quiesce,
// and tells the test what it does. Its checkpoint is "cut" once it has quiesced.
const stageScript = `#!/bin/sh
test=$1
ask() { # METHOD PATH [BODY]
	until status=$(curl -s -o answer -w '%{http_code}' --unix-socket "$BERTH_SOCKET" -X "$1" --data "$3" "http://berth/v1/$2") &&
		[ "$status" -lt 500 ]; do sleep 0.2; done
}
tell() { curl -s "$test/$1?task=$BERTH_TASK&state=$state"; }
tell ready
ask PUT ready
while ask GET "next?after=$word"; do
	word=$(cat answer)
	case $word in
	release)
		ask GET checkpoint
		[ "$status" = 200 ] && state=$(cat answer)
		tell open ;;
	resume) tell open ;;
	*)
		tell quiesce
		ask PUT "checkpoint?final=$word" cut ;;
	esac
done
`

const nodeCapacity = 100

var (
	stageNames    = []string{"a", "b"}
	stageArtifact = bytes.Repeat([]byte("x"), 1000)
)

// trial is a Commit of two stages, from v1 to v2, in a namespace of its own. It serves its tasks' requests, and can delay them.
type trial struct {
	*harness.Cluster
	t           *testing.T
	phase       api.CommitPhase
	namespace   string
	script, url string

	mu    sync.Mutex
	gates map[string]chan struct{} // by the last part of a request's path
	heard map[string]string        // each task's last request
}

func newTrial(t *testing.T, c *harness.Cluster, script string, phase api.CommitPhase) *trial {
	r := &trial{
		Cluster: c, t: t, phase: phase, namespace: strings.ToLower(string(phase)), script: script,
		gates: map[string]chan struct{}{}, heard: map[string]string{},
	}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	t.Cleanup(r.openGates)
	r.url = server.URL
	_, err := c.Client.Create(t.Context(), &api.Namespace{Name: r.namespace})
	harness.Must(t, err)
	return r
}

func (r *trial) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	what := path.Base(request.URL.Path)
	r.mu.Lock()
	gate := r.gates[what]
	r.heard[request.FormValue("task")] = strings.TrimSpace(what + " " + request.FormValue("state"))
	r.mu.Unlock()
	var body []byte
	if what == "artifact" {
		body = stageArtifact
	}
	for drip := time.Tick(time.Second); gate != nil; {
		select {
		case <-gate:
			gate = nil
		case <-drip: // a node gives up a download that is silent for long
			n, _ := w.Write(body[:min(1, len(body))])
			body = body[n:]
			w.(http.Flusher).Flush()
		}
	}
	_, _ = w.Write(body) // the task may be gone
}

func (r *trial) closeGate(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gates[what] = make(chan struct{})
}

func (r *trial) openGates() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, gate := range r.gates {
		close(gate)
	}
	clear(r.gates)
}

// submit commits a version, under that name. Stage a goes to n1 if it can, and only the Pending trial uses n3.
func (r *trial) submit(version string) {
	plan := &api.Commit{Namespace: r.namespace, Name: version}
	for i, name := range stageNames {
		spec := api.WorkloadSpec{
			Command: []string{r.script, r.url, version}, Resources: api.ResourceRequest{Capacity: 1},
			Ready: &api.Probe{Socket: true}, Update: api.Update{Strategy: api.Cutover},
			Placement: api.Placement{NodeSelector: "host!=n3", Prefer: []api.Preference{{NodeSelector: fmt.Sprint("host=n", i+1), Weight: 100}}},
		}
		if r.phase == api.CommitPending && name == "b" {
			spec.Placement = api.Placement{Prefer: []api.Preference{{NodeSelector: "host=n3", Weight: 100}}}
		}
		if r.phase == api.CommitPreparing && version == "v2" {
			spec.Artifact = &api.Artifact{URL: r.url + "/artifact", SHA256: fmt.Sprintf("%x", sha256.Sum256(stageArtifact))}
		}
		plan.Spec.Workloads = append(plan.Spec.Workloads, api.CommitWorkload{Name: name, Spec: spec})
	}
	_, err := r.Client.Commit(r.t.Context(), plan)
	harness.Must(r.t, err)
}

// await follows a Commit until it is finished, or until reached says so.
func (r *trial) await(name string, reached func(api.CommitStatus) bool) api.CommitStatus {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Patience)
	defer cancel()
	errReached := errors.New("reached")
	commit, err := r.Client.AwaitCommit(ctx, &api.Commit{Namespace: r.namespace, Name: name}, func(progress client.CommitProgress) error {
		if reached != nil && reached(progress.Commit.Status) {
			return errReached
		}
		return nil
	})
	if err != nil && !errors.Is(err, errReached) || err == nil && reached != nil {
		r.t.Fatalf("commit %s of the trial %s is %+v: %v", name, r.phase, commit.Status, err)
	}
	return commit.Status
}

func (r *trial) awaitPhase(phase api.CommitPhase, message string) {
	r.t.Helper()
	r.await("v2", func(s api.CommitStatus) bool { return s.Phase == phase && strings.Contains(s.Message, message) })
}

// tasks lists those that have not finished.
func (r *trial) tasks() []api.Task {
	list, err := r.Client.List[api.Task](r.t.Context(), r.namespace, client.ListOptions{})
	harness.Must(r.t, err)
	return slices.DeleteFunc(list.Items, finished)
}

// checkWhole wants one task of each stage, open by its own account, and no process of another version.
func (r *trial) checkWhole(version, state string) error {
	tasks := r.tasks()
	if len(tasks) != len(stageNames) {
		return fmt.Errorf("the tasks are %+v", tasks)
	}
	var names []string
	for _, task := range tasks {
		r.mu.Lock()
		heard := r.heard[task.Name]
		r.mu.Unlock()
		if task.Spec.Intake != api.IntakeOpen || task.Spec.Stop != "" || !strings.HasPrefix(heard, strings.TrimSpace("open "+state)) {
			return fmt.Errorf("a task last said %q, and is %+v", heard, task)
		}
		names = append(names, task.Name+" "+version)
	}
	var running []string
	for _, process := range r.Processes("") {
		if slices.Contains(process.Args, r.url) {
			running = append(running, process.Env["BERTH_TASK"]+" "+process.Args[len(process.Args)-1])
		}
	}
	if slices.Sort(running); !slices.Equal(running, names) {
		return fmt.Errorf("the processes are %q, want %q", running, names)
	}
	return nil
}

// requireWhole checks that the namespace is all as the Commit's end says, in its catalog, its chain and its processes.
func (r *trial) requireWhole(status api.CommitStatus, cutIsWhole bool) {
	r.t.Helper()
	version, links, state := "v1", uint64(1), ""
	if status.Phase != api.CommitAborted {
		if version, links = "v2", 2; cutIsWhole {
			state = "cut"
		}
	}
	for _, name := range stageNames {
		workload, err := r.Client.Get[api.Workload](r.t.Context(), r.namespace, name)
		harness.Must(r.t, err)
		requireEqual(r.t, r.namespace+": the version of "+name, workload.Spec.Command[2], version)
	}
	harness.Await(r.t, r.namespace+" to be wholly "+version, func() error { return r.checkWhole(version, state) })
	audit, err := r.Client.Audit(r.t.Context(), r.namespace)
	if err != nil || audit.Fault != "" || audit.Version != links {
		r.t.Errorf("%s: the audit is %+v, %v", r.namespace, audit, err)
	}
}

// requireNoRoomHeld wants all of a node's capacity that its tasks do not use, and no more, to fit.
func requireNoRoomHeld(t *testing.T, c *harness.Cluster, node string) {
	free := nodeCapacity - harness.PerNode(c.Processes(""))[node]
	for capacity, code := range map[int]int{free: 0, free + 1: 1} {
		filler := harness.Sleeper("filler", 1, fmt.Sprintf("resources: {capacity: %d}", capacity), "placement: {nodeSelector: host="+node+"}")
		exitsWith(t, c.Spawn(filler, "commit", "--dry-run", "-f", "-"), code, "create workload/filler")
	}
}

// holdEveryPhase returns a trial for each phase, kept in that phase or just before it. n3 is being drained.
func holdEveryPhase(t *testing.T, c *harness.Cluster) map[api.CommitPhase]*trial {
	script, trials := c.WriteFile("stage", stageScript), map[api.CommitPhase]*trial{}
	gates := map[api.CommitPhase]string{
		api.CommitPending: "ready", api.CommitPlanned: "", api.CommitPreparing: "artifact", api.CommitQuiescing: "quiesce",
		api.CommitCutPrepared: "quiesce", api.CommitCommitted: "quiesce", api.CommitActivating: "ready",
	}
	for phase := range gates {
		trials[phase] = newTrial(t, c, script, phase)
		trials[phase].submit("v1")
	}
	for phase, r := range trials {
		requireEqual(t, "the first commit", r.await("v1", nil).Phase, api.CommitActive)
		harness.Await(t, "v1 to open", func() error { return r.checkWhole("v1", "") })
		requireEqual(t, "the node of stage a", r.tasks()[0].Spec.Node, "n1")
		r.closeGate(gates[phase])
	}
	harness.Must(t, c.Client.StartDrain(t.Context(), "n3", api.Drain{}))
	harness.Await(t, "the drain's move", func() error {
		if tasks := trials[api.CommitPending].tasks(); len(tasks) != len(stageNames)+1 {
			return fmt.Errorf("the tasks are %+v", tasks)
		}
		return nil
	})
	for phase, r := range trials {
		if phase != api.CommitPlanned {
			r.submit("v2")
		}
	}
	trials[api.CommitPending].awaitPhase(api.CommitPending, "the drain of n3")
	trials[api.CommitPreparing].awaitPhase(api.CommitPreparing, "waiting for n1, n2")
	trials[api.CommitActivating].awaitPhase(api.CommitActivating, "")
	for _, phase := range []api.CommitPhase{api.CommitQuiescing, api.CommitCutPrepared, api.CommitCommitted} {
		trials[phase].awaitPhase(api.CommitQuiescing, "a, b")
	}
	return trials
}

// race lets go of the trials for Planned, CutPrepared and Committed. Those phases share their log entry with
// the next one and last no time, so a fault can only fall just before that entry or just after it.
func race(trials map[api.CommitPhase]*trial) {
	trials[api.CommitCommitted].openGates()
	trials[api.CommitCommitted].await("v2", func(s api.CommitStatus) bool { return s.Version != 0 })
	trials[api.CommitCutPrepared].openGates()
	trials[api.CommitPlanned].submit("v2")
}

type commitFault struct {
	servers int
	inflict func(leader, node *harness.Member)
	reason  string
	// losesNode is set if n1 stays dead, with its tasks.
	losesNode bool
}

func (f commitFault) run(t *testing.T) {
	c := harness.New(t, f.servers)
	inventory := c.WriteFile("inventory.yaml", fmt.Sprint("capacity: ", nodeCapacity))
	for i := range 3 {
		c.NewAgent("--inventory", inventory, "--label", fmt.Sprint("host=n", i+1))
	}
	c.StartAll()
	trials := holdEveryPhase(t, c)
	leader := c.Leader()
	race(trials)
	f.inflict(leader, c.Agents[0])

	for _, phase := range []api.CommitPhase{api.CommitPreparing, api.CommitQuiescing} {
		requireEqual(t, "the end of a commit that was "+string(phase), trials[phase].await("v2", nil).Reason, f.reason)
	}
	for _, r := range trials {
		r.openGates()
	}
	for phase, r := range trials {
		status := r.await("v2", nil)
		t.Logf("%s: %s %s", phase, status.Phase, status.Reason)
		mayAbort := phase != api.CommitPending && phase != api.CommitCommitted && phase != api.CommitActivating
		if status.Phase != api.CommitActive && (!mayAbort || status.Reason != f.reason) {
			t.Errorf("a commit that was %s ended as %+v", phase, status)
		}
		r.requireWhole(status, !f.losesNode || phase != api.CommitPending && phase != api.CommitPlanned)
	}
	c.AwaitObject("n3", func(n *api.Node) bool { return n.Status.Drain.Phase == api.Drained })
	if f.losesNode {
		c.Agents[0].Start()
		c.AwaitLiveness("n1", api.Alive)
	}
	requireNoRoomHeld(t, c, "n1")
	requireNoRoomHeld(t, c, "n2")
}

// Each fault hits seven Commits at once, one in each phase, and a drain.
func TestACommitEndsWhollyOldOrWhollyNew(t *testing.T) {
	t.Parallel()
	requirePackage(t, "curl", "/usr/bin/curl")
	var faults sync.WaitGroup // they mostly wait, so they all run at once, whatever -parallel is
	for name, fault := range map[string]commitFault{
		"the leader is killed":    {3, func(leader, _ *harness.Member) { leader.Kill() }, api.AbortLeaderChanged, false},
		"a roster node is killed": {1, func(_, node *harness.Member) { node.PowerOff() }, api.AbortNodeLost, true},
		"a roster agent restarts": {1, func(_, node *harness.Member) { node.Kill(); node.Start() }, api.AbortNodeLost, false},
	} {
		faults.Go(func() { t.Run(name, fault.run) })
	}
	faults.Wait()
}
