package planner

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
	"berth.dev/berth/fsm"
)

// world is the real state and planner, on a clock of its own, with nodes that report when told to.
type world struct {
	t       *testing.T
	state   *fsm.FSM
	planner *Planner
	now     time.Time
	plans   int
	// after runs after every command.
	after func()
}

// newWorld makes nodes n1 and so on, with this many cores each.
func newWorld(t *testing.T, cores ...int) *world {
	w := &world{t: t, state: fsm.New(), now: time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC), after: func() {}}
	w.do(&fsm.Command{Bootstrap: &fsm.Bootstrap{ClusterID: "c"}})
	w.elect()
	for i, count := range cores {
		w.addNode(fmt.Sprint("n", i+1), api.Inventory{CPU: api.Quantity(fmt.Sprint(count)), Memory: "64Gi"})
	}
	return w
}

func (w *world) view() *fsm.View { return w.state.View() }

func (w *world) elect() {
	w.planner = New(w.view(), w.now)
	for _, c := range w.view().AdmittedCommits() {
		w.tell(c, fsm.Decision{Reason: api.AbortLeaderChanged})
	}
}

func (w *world) tell(c *fsm.Commit, decision fsm.Decision) {
	decision.Namespace, decision.Commit = c.Meta.Namespace, c.ID
	w.do(&fsm.Command{Plan: &fsm.Plan{Decisions: []fsm.Decision{decision}}})
}

// giveReceipts has every node agree to the Commits that are Preparing.
func (w *world) giveReceipts() {
	for _, c := range w.view().AdmittedCommits() {
		if c.Phase() == api.CommitPreparing {
			var receipts []authority.Receipt
			for _, member := range c.Roster {
				receipts = append(receipts, authority.Receipt{Member: member, Protocol: authority.MinProtocol})
			}
			w.tell(c, fsm.Decision{Receipts: receipts})
		}
	}
}

func (w *world) try(c *fsm.Command) fsm.Result {
	w.now = w.now.Add(time.Microsecond)
	c.Time = w.now.UnixNano()
	result := w.state.ApplyLocal(c)
	w.after()
	return result
}

func (w *world) do(c *fsm.Command) fsm.Result {
	w.t.Helper()
	result := w.try(c)
	if result.Err != nil {
		w.t.Fatal(result.Err)
	}
	return result
}

// addNode enrols a node, or gives it new facts. It is labelled with its name.
func (w *world) addNode(name string, inventory api.Inventory) {
	w.do(&fsm.Command{Enrol: &fsm.Enrol{Name: name, NodeID: name, Trust: api.TrustPaired}})
	inventory.Capabilities = append(slices.Clip(inventory.Capabilities), api.Capability{Name: api.JobSocketCapability})
	facts, err := json.Marshal(api.Facts{Address: name + ".example", Labels: map[string]string{"host": name}, Inventory: inventory})
	if err != nil {
		w.t.Fatal(err)
	}
	w.do(&fsm.Command{Nodes: []fsm.NodeUpdate{{Name: name, ID: name, Presence: fsm.Presence{Liveness: api.Alive}, Facts: facts}}})
}

func (w *world) setLiveness(liveness api.Liveness, names ...string) {
	for _, name := range names {
		w.do(&fsm.Command{Nodes: []fsm.NodeUpdate{{Name: name, ID: name, Presence: fsm.Presence{Liveness: liveness}}}})
	}
}

func (w *world) put(obj api.Object) fsm.Result {
	put := fsm.NewPut(obj)
	put.Create = w.view().Get(put.Kind, obj.GetNamespace(), obj.GetName()) == nil
	return w.try(&fsm.Command{Put: put})
}

func (w *world) editNode(name string, edit func(*api.NodeSpec)) {
	node := w.view().Node(name).Node()
	edit(&node.Spec)
	w.put(node)
}

func (w *world) drain(force bool, names ...string) {
	for _, name := range names {
		w.editNode(name, func(s *api.NodeSpec) {
			s.Unschedulable, s.Drain = true, &api.Drain{ID: fmt.Sprint(w.now.UnixNano()), Deadline: "1m", Force: force}
		})
	}
}

func (w *world) uncordon(name string) {
	w.editNode(name, func(s *api.NodeSpec) { s.Unschedulable = false })
}

// service asks for one core for each task.
func service(replicas int32, command string) api.WorkloadSpec {
	return api.WorkloadSpec{Mode: api.ModeService, Replicas: &replicas, Command: []string{command}, Resources: api.ResourceRequest{CPU: "1"}}
}

func batch(replicas int32) api.WorkloadSpec {
	spec := service(replicas, "job")
	spec.Mode = api.ModeBatch
	return spec
}

func (w *world) apply(name string, spec api.WorkloadSpec) {
	w.t.Helper()
	if err := w.put(&api.Workload{Namespace: "default", Name: name, Spec: spec}).Err; err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) workload(name string) *fsm.Workload { return w.view().Workload("default/" + name) }

// round makes one Plan. meanwhile happens between its making and its applying.
func (w *world) round(meanwhile func()) (more bool) {
	batch, err := w.state.Changes(w.planner.Revision())
	if err != nil {
		w.t.Fatal(err)
	}
	w.planner.Observe(batch, w.now)
	plan := w.planner.Plan(w.now)
	if plan == nil {
		return w.planner.Busy()
	}
	meanwhile()
	w.plans++
	w.planner.Applied(w.do(&fsm.Command{Plan: plan}).Declined)
	return true
}

// plan runs the planner until it has nothing more to say.
func (w *world) plan() {
	w.t.Helper()
	for rounds := 0; w.round(func() {}); rounds++ {
		if rounds > 100 {
			w.round(func() { w.t.Logf("it plans %+v", *w.planner.inFlight) })
			w.t.Fatal("the planner does not come to rest")
		}
	}
}

func (w *world) pass(d time.Duration) {
	w.t.Helper()
	w.now = w.now.Add(d)
	if wake := w.planner.Wake(); !wake.IsZero() && !wake.After(w.now) {
		w.plan()
	}
}

var (
	starting  = api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Ready: true}
	ready     = api.TaskState{Phase: api.PhaseRunning, Attempt: 1, Ready: true, Available: true}
	crashed   = api.TaskState{Phase: api.PhaseFailed, Attempt: 1, Outcome: &api.Outcome{Error: "exit status 1"}}
	exhausted = api.TaskState{Phase: api.PhaseExhausted, Attempt: 1, Finished: true, Outcome: crashed.Outcome}
	succeeded = api.TaskState{Phase: api.PhaseSucceeded, Attempt: 1, Finished: true}
	canceled  = api.TaskState{Phase: api.PhaseCanceled, Attempt: 1, Finished: true}
	refused   = api.TaskState{Phase: api.PhasePending, Finished: true, Outcome: &api.Outcome{Refusal: "PortTaken", Error: "port 80 is taken"}}
)

func (w *world) report(state api.TaskState, tasks ...*fsm.Task) {
	for _, t := range tasks {
		state.Generation = t.Generation
		w.do(&fsm.Command{Reports: []fsm.Report{{Node: t.Node, Task: t.ID, State: state}}})
	}
}

// answer is what a healthy node says next of a task. The program "crash" never works, and "deaf" never quiesces.
func (w *world) answer(t *fsm.Task) (state api.TaskState, news bool) {
	switch {
	case !t.Live() || w.view().Node(t.Node).Liveness == api.Dead:
		return state, false
	case t.Stop != "":
		state = canceled
	case t.Template.Spec.Command[0] == "crash":
		state = crashed
	default:
		state = ready
	}
	state.Quiesced = t.Intake == api.IntakeQuiesce && t.Stop == "" && t.Template.Spec.Command[0] != "deaf"
	state.Generation, state.Attempt = t.Generation, max(t.State.Attempt, t.PriorAttempts+1)
	return state, t.Takes(&state)
}

// run lets the planner and healthy nodes take turns until both are at rest.
func (w *world) run() {
	w.t.Helper()
	for turns := 0; ; turns++ {
		w.plan()
		before := w.view()
		w.giveReceipts()
		for t := range w.view().Tasks() {
			if state, news := w.answer(t); news {
				w.report(state, t)
			}
		}
		if w.view() == before {
			return
		}
		if turns > 200 {
			w.t.Fatal("the cluster does not come to rest")
		}
	}
}

func (w *world) live(name string) (tasks []*fsm.Task) {
	for t := range w.view().TasksOf("default", name) {
		if t.Live() {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// want checks a workload's live tasks, each written as index, node and program: "0:n1:a". One that is stopping ends in "!",
// and one whose intake is closed in "/held" or "/quiesce".
func (w *world) want(name string, want ...string) {
	w.t.Helper()
	var got []string
	for _, t := range w.live(name) {
		text := fmt.Sprintf("%d:%s:%s", t.Index, t.Node, t.Template.Spec.Command[0])
		if t.Stop != "" {
			text += "!"
		} else if t.Intake != api.IntakeOpen {
			text += "/" + strings.ToLower(string(t.Intake))
		}
		got = append(got, text)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		w.t.Fatalf("%s has %v, want %v", name, got, want)
	}
}

// wantCondition checks part of a condition's message. Empty means that the condition is absent.
func (w *world) wantCondition(name, kind, part string) {
	w.t.Helper()
	c := meta.FindStatusCondition(w.workload(name).Object().(*api.Workload).Status.Conditions, kind)
	if (c == nil) != (part == "") || c != nil && !strings.Contains(c.Message, part) {
		w.t.Fatalf("%s of %s is %+v, want %q", kind, name, c, part)
	}
}

func (w *world) wantDrain(node string, phase api.DrainPhase, blocked string) {
	w.t.Helper()
	state := w.view().Node(node).Drain
	if text := strings.Join(state.Blocked, "\n"); state.Phase != phase || !strings.Contains(text, blocked) || (text == "") != (blocked == "") {
		w.t.Fatalf("the drain of %s is %+v, want %s and %q", node, state, phase, blocked)
	}
}

// keeps fails the test if, from now on, a workload has fewer ready tasks or more live ones than this.
func (w *world) keeps(name string, minReady, maxLive int32) {
	w.after = func() {
		if c := w.workload(name).Counts; c.Ready < minReady || c.Live > maxLive {
			w.t.Fatalf("%s has %d ready and %d live, want at least %d and at most %d", name, c.Ready, c.Live, minReady, maxLive)
		}
	}
}

func (w *world) wantReady(name string) {
	w.t.Helper()
	if workload := w.workload(name); !workload.Ready() {
		w.t.Fatalf("%s is not ready: %+v, %+v", name, workload.Counts, workload.Verdict)
	}
}
