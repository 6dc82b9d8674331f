package fsm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

func TestEachChangedObjectGetsItsOwnRevision(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.put(workload("web", spec(3, "a")))
	before := c.View()
	c.start("web", "n1", "n1", "n2")

	batch, err := c.Changes(before.Revision())
	if err != nil || len(batch.Changes) != 4 {
		t.Fatalf("got %d changes (%v), want three tasks and their workload", len(batch.Changes), err)
	}
	for i, change := range batch.Changes {
		if want := before.Revision() + uint64(i) + 1; change.Revision != want || change.New.Header().Revision != want {
			t.Errorf("change %d has revision %d, want %d", i, change.Revision, want)
		}
	}
	if n := len(slices.Collect(before.Tasks())); n != 0 {
		t.Errorf("an earlier view gained %d tasks", n)
	}
}

func TestApplyChecksEachStartAgain(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.put(workload("web", spec(5, "a")))
	c.setLiveness("n2", api.Suspect)
	var declined []int
	for _, d := range c.start("web", "n1", "n1", "n1", "n2", "nowhere") {
		declined = append(declined, d.Start)
	}
	if !slices.Equal(declined, []int{2, 3, 4}) {
		t.Errorf("declined %v, want the overbooked, the suspect and the unknown", declined)
	}

	c.plan("web", WorkloadPlan{Stops: []Stop{{Task: c.tasks("web")[0].ID, Reason: api.StopUpdated}}})
	if len(c.start("web", "n1")) != 1 {
		t.Error("room was given out while its task was still stopping")
	}
	c.report(canceled, c.tasks("web")[0])
	if len(c.start("web", "n1")) != 0 {
		t.Error("room was not freed when its task finished")
	}
}

func TestGangStartsWholeOrNotAtAll(t *testing.T) {
	c := newCluster(t, "n1")
	gang := spec(3, "a")
	gang.Placement.Gang = true
	c.put(workload("train", gang))
	if declined := c.start("train", "n1", "n1", "n1"); len(declined) != 3 || len(c.tasks("train")) != 0 {
		t.Errorf("%d declined and %d started, want 3 and 0", len(declined), len(c.tasks("train")))
	}
}

func TestStalePlansDoNothing(t *testing.T) {
	c := newCluster(t, "n1")
	c.put(workload("web", spec(1, "a")))
	w := c.workload("web")
	plan := &Plan{Workloads: []WorkloadPlan{{Key: w.Key(), UID: w.Meta.UID, Generation: 1, Starts: []Start{{Node: "n1"}}}}}

	planned := &Command{Plan: plan, Leader: api.LeaderProof{Term: 1}}
	if err := c.Apply([]Entry{{Index: 50, Term: 2, Data: planned.Encode()}})[0].Err; !errors.Is(err, ErrStaleTerm) {
		t.Errorf("a plan from an earlier term gave %v", err)
	}
	c.put(workload("web", spec(1, "b")))
	if c.must(&Command{Plan: plan}); len(c.tasks("web")) != 0 {
		t.Error("a plan for an earlier generation started a task")
	}
}

func TestBadCommandsAreErrors(t *testing.T) {
	c := newCluster(t)
	before := c.View().Revision()
	for i, data := range [][]byte{
		nil, {FormatVersion + 1, 0x80}, {FormatVersion, 0xc1}, (&Command{}).Encode(),
		(&Command{Put: &Put{Kind: api.KindWorkload, Create: true, Meta: []byte(`{"name":"a","namespace":"default"}`), Body: []byte("{")}}).Encode(),
		(&Command{Put: &Put{Kind: "Pod", Create: true, Meta: []byte(`{"name":"a"}`)}}).Encode(),
		(&Command{Delete: &Delete{Kind: api.KindTask, Name: "-"}}).Encode(),
	} {
		if c.Apply([]Entry{{Index: uint64(10 + i), Data: data}})[0].Err == nil {
			t.Errorf("command %d was accepted", i)
		}
	}
	if c.View().Revision() != before {
		t.Error("a refused command changed the state")
	}
}

func TestStaleAndInvalidReportsAreIgnored(t *testing.T) {
	failed := api.TaskState{Generation: 1, Phase: api.PhaseFailed, Attempt: 2, Outcome: &api.Outcome{ExitCode: new(int32(1))}}
	task := &Task{Generation: 1, State: failed}
	for name, c := range map[string]struct {
		state api.TaskState
		takes bool
	}{
		"the next attempt":          {api.TaskState{Generation: 1, Phase: api.PhaseRunning, Attempt: 3}, true},
		"the end":                   {api.TaskState{Generation: 1, Phase: api.PhaseExhausted, Attempt: 2, Finished: true}, true},
		"the same again":            {failed, false},
		"an older attempt":          {api.TaskState{Generation: 1, Phase: api.PhaseRunning, Attempt: 1}, false},
		"an ended attempt running":  {api.TaskState{Generation: 1, Phase: api.PhaseRunning, Attempt: 2}, false},
		"another generation":        {api.TaskState{Generation: 2, Phase: api.PhaseRunning, Attempt: 3}, false},
		"running with an exit code": {api.TaskState{Generation: 1, Phase: api.PhaseRunning, Attempt: 3, Outcome: failed.Outcome}, false},
		"ready though not running":  {api.TaskState{Generation: 1, Phase: api.PhaseFailed, Attempt: 3, Ready: true}, false},
	} {
		if got := task.Takes(&c.state); got != c.takes {
			t.Errorf("%s: taken = %v", name, got)
		}
	}
}

func TestANodeReportsOnlyItsOwnTasks(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.put(workload("web", spec(1, "a")))
	c.start("web", "n1")
	forged := *c.tasks("web")[0]
	forged.Node = "n2"
	if c.report(canceled, &forged); !c.tasks("web")[0].Live() {
		t.Error("another node ended the task")
	}
}

func TestCommitIsOneAppendAndOneLink(t *testing.T) {
	c := newCluster(t, "n1")
	c.put(workload("old", spec(0, "a")))
	commit := commitOf("c1", workload("a", spec(1, "a")), workload("b", spec(1, "b")))
	commit.Spec.Prune = true
	c.put(commit)
	if err := c.put(workload("other", spec(1, "a"))).Err; !apierrors.IsConflict(err) || !strings.Contains(err.Error(), "c1") {
		t.Errorf("a write to a held catalog gave %v", err)
	}
	if c.workload("a") != nil {
		t.Fatal("a planned commit changed the catalog")
	}

	c.decide("c1", "")
	history := c.View().History(api.DefaultNamespace)
	want := []api.Change{{Workload: "a", Action: "create"}, {Workload: "b", Action: "create"}, {Workload: "old", Action: "delete"}}
	if len(history) != 2 || !slices.Equal(history[1].Changes, want) || history[1].Sequence != c.View().Index() || history[1].Commit != "c1" {
		t.Fatalf("history is %+v", history)
	}
	c.start("a", "n1")
	c.start("b", "n1")
	c.report(running, c.tasks("a")...)
	c.wantPhase("c1", api.CommitActivating)
	c.report(running, c.tasks("b")...)
	c.wantPhase("c1", api.CommitActive)

	if again := c.put(commit); again.Err != nil || again.Created {
		t.Errorf("the same name and plan gave %+v", again)
	}
	if err := c.put(commitOf("c1", workload("a", spec(2, "a")))).Err; !apierrors.IsConflict(err) {
		t.Errorf("the same name with another plan gave %v", err)
	}
}

func TestCommitThatDoesNotGoThroughChangesNothing(t *testing.T) {
	c := newCluster(t)
	c.put(commitOf("aborted", workload("a", spec(1, "a"))))
	c.decide("aborted", api.AbortUnplaceable)
	c.decide("aborted", "")
	c.wantPhase("aborted", api.CommitAborted)

	first, second := commitOf("first", workload("b", spec(0, "b"))), commitOf("second", workload("c", spec(0, "c")))
	second.Spec.Parent = new(uint64(0))
	c.put(first)
	c.put(second)
	c.decide("first", "")
	c.decide("second", "")
	c.wantPhase("second", api.CommitAborted)
	if c.workload("a") != nil || c.workload("c") != nil || len(c.View().History(api.DefaultNamespace)) != 1 {
		t.Error("an aborted commit left a trace in the catalog")
	}
}

func TestLaterChangeSupersedesAnActivatingCommit(t *testing.T) {
	c := newCluster(t)
	c.put(commitOf("c1", workload("a", spec(1, "a")), workload("b", spec(1, "b"))))
	c.decide("c1", "")
	c.put(workload("a", spec(1, "fixed")))
	c.wantPhase("c1", api.CommitSuperseded)
	if waiting := c.workload("b").Commits; len(waiting) != 0 {
		t.Errorf("b is still awaited by %v", waiting)
	}
}

func TestAfterCyclesAreRefused(t *testing.T) {
	c := newCluster(t)
	a, b := spec(1, "a"), spec(1, "b")
	a.After, b.After = []string{"b"}, []string{"a"}
	if err := c.put(commitOf("c1", workload("a", a), workload("b", b))).Err; !apierrors.IsInvalid(err) {
		t.Errorf("a cycle within a commit gave %v", err)
	}
	c.put(workload("a", a))
	if err := c.put(workload("b", b)).Err; !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "b after a after b") {
		t.Errorf("a cycle through the catalog gave %v", err)
	}
}

func TestHistoryIsBoundedAndStillAudits(t *testing.T) {
	c := newCluster(t)
	for i := range authority.KeptLinks + 20 {
		c.put(workload(fmt.Sprint("w", i%7), spec(0, fmt.Sprint(i))))
	}
	if history := c.View().History(api.DefaultNamespace); len(history) != authority.KeptLinks || history[0].Version != 21 {
		t.Errorf("%d links are kept, from version %d", len(history), history[0].Version)
	}
	if audit := c.View().Audit(api.DefaultNamespace); audit.Fault != "" {
		t.Error(audit.Fault)
	}
}

func TestWritingTheSameSpecChangesNothing(t *testing.T) {
	c := newCluster(t)
	restarted := spec(1, "a")
	restarted.RestartToken = "x"
	c.put(workload("web", restarted))
	before := c.View().Revision()
	if c.put(workload("web", spec(1, "a"))); c.View().Revision() != before {
		t.Error("applying the file again after a restart changed the workload")
	}
}

func TestDeletionPropagation(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		t.Run(string(policy), func(t *testing.T) {
			c := newCluster(t, "n1")
			c.put(workload("web", spec(1, "a")))
			c.start("web", "n1")
			result := c.must(&Command{Delete: &Delete{Kind: api.KindWorkload, Namespace: "default", Name: "web", Propagation: policy}})
			if stays := policy == metav1.DeletePropagationForeground; result.Removed == stays || (c.workload("web") != nil) != stays {
				t.Errorf("removed = %v", result.Removed)
			}
			if stopped := c.tasks("web")[0].Stop != ""; stopped == (policy == metav1.DeletePropagationOrphan) {
				t.Errorf("stopped = %v", stopped)
			}
			c.report(canceled, c.tasks("web")...)
			if c.workload("web") != nil || len(c.tasks("web")) != 0 || len(c.View().History("default")) != 2 {
				t.Error("something is left once the task has finished")
			}
		})
	}
}

func TestRevokedNodeLosesItsTasksAndItsKey(t *testing.T) {
	c := newCluster(t, "n1")
	c.put(workload("web", spec(1, "a")))
	c.start("web", "n1")
	c.put(&api.Revocation{Name: "r", Spec: api.RevocationSpec{Type: api.RevokeNode, Value: "n1"}})
	if task := c.tasks("web")[0]; task.Live() || task.Stop != api.StopRevoked {
		t.Errorf("its task is %+v", task)
	}
	if err := c.run(&Command{Enrol: &Enrol{Name: "renamed", NodeID: "id-n1"}}).Err; !apierrors.IsForbidden(err) {
		t.Errorf("its key enrolled under another name: %v", err)
	}
}

func TestANameStaysBoundToItsKey(t *testing.T) {
	c := newCluster(t, "n1")
	usurp := &Command{Enrol: &Enrol{Name: "n1", NodeID: "other", Trust: api.TrustPinned}}
	if err := c.run(usurp).Err; !apierrors.IsConflict(err) {
		t.Fatalf("another key took the name: %v", err)
	}
	if c.must(&Command{Enrol: &Enrol{Name: "n1", NodeID: "id-n1", Trust: api.TrustPinned}}); c.View().Node("n1").Spec.Trust != api.TrustPaired {
		t.Error("enrolling again raised the tier")
	}
	c.must(&Command{Delete: &Delete{Kind: api.KindNode, Name: "n1"}})
	c.must(usurp)
}

func TestOperatorLabelsOutliveNewFacts(t *testing.T) {
	c := newCluster(t, "n1")
	node := c.View().Node("n1").Node()
	node.Labels = map[string]string{"zone": "a", "team": "video"}
	c.put(node)
	facts := toJSON(&api.Facts{Labels: map[string]string{"rack": "7"}})
	c.must(&Command{Nodes: []NodeUpdate{{Name: "n1", ID: "id-n1", Facts: facts, Sequence: 2}}})
	if got := fmt.Sprint(c.View().Node("n1").Meta.Labels); got != "map[rack:7 team:video]" {
		t.Errorf("labels are %s", got)
	}
}

func TestTryChangesNothing(t *testing.T) {
	c := newCluster(t, "n1")
	c.put(workload("web", spec(1, "a")))
	c.start("web", "n1")
	before := snapshot(t, c.View())
	if result := c.View().Try(&Command{Delete: &Delete{Kind: api.KindNode, Name: "n1"}}); !result.Removed {
		t.Errorf("the dry run gave %+v", result)
	}
	if !slices.Equal(before, snapshot(t, c.View())) {
		t.Error("the view changed")
	}
}

func TestTheFeedIsBoundedInBytes(t *testing.T) {
	c := newCluster(t)
	for i := range windowBytes>>20 + 2 {
		put := NewPut(&api.Secret{Namespace: "default", Name: "s"})
		put.Create, put.Body = i == 0, append(make([]byte, 1<<20), byte(i))
		c.must(&Command{Put: put})
	}
	if _, err := c.Changes(1); !errors.Is(err, ErrCompacted) {
		t.Errorf("resuming from the start gave %v", err)
	}
	if batch, err := c.Changes(c.View().Revision() - 3); err != nil || len(batch.Changes) != 3 {
		t.Errorf("resuming near the end gave %d changes, %v", len(batch.Changes), err)
	}
}
