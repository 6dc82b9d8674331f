package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

type specs = map[string]api.WorkloadSpec

func commitOf(name string, specs specs) *api.Commit {
	commit := &api.Commit{Namespace: "default", Name: name}
	for _, workload := range slices.Sorted(maps.Keys(specs)) {
		commit.Spec.Workloads = append(commit.Spec.Workloads, api.CommitWorkload{Name: workload, Spec: specs[workload]})
	}
	return commit
}

func (w *world) commit(name string, specs specs) {
	w.t.Helper()
	if err := w.put(commitOf(name, specs)).Err; err != nil {
		w.t.Fatal(err)
	}
}

// wantCommit checks a Commit's phase, or its reason, and part of its message.
func (w *world) wantCommit(name, state, message string) {
	w.t.Helper()
	c := fsm.Lookup[*fsm.Commit](w.view(), "default/"+name)
	if string(c.Phase()) != state && c.Reason != state || !strings.Contains(c.Message, message) {
		w.t.Fatalf("commit %s is %s %s: %s; want %s and %q", name, c.Phase(), c.Reason, c.Message, state, message)
	}
}

func on(node string, spec api.WorkloadSpec) api.WorkloadSpec {
	spec.Placement.NodeSelector = "host=" + node
	return spec
}

func TestCommitIsAbortedBeforeAnythingIsTouched(t *testing.T) {
	w := newWorld(t, 3)
	w.apply("web", service(2, "a"))
	w.run()
	w.commit("big", specs{"web": service(2, "b"), "other": service(2, "c"), "job": batch(50)})
	w.run()
	w.wantCommit("big", api.AbortUnplaceable, "does not fit")
	needy := service(1, "c")
	needy.Secrets = []string{"key"}
	w.commit("needy", specs{"web": service(2, "b"), "other": needy})
	w.run()
	w.wantCommit("needy", api.AbortRefused, "workload other cannot start: it needs secret key")
	w.want("web", "0:n1:a", "1:n1:a")

	w.commit("fits", specs{"web": service(2, "b"), "other": service(1, "c"), "job": batch(50)})
	w.run()
	w.wantCommit("fits", "Active", "")
	w.want("web", "0:n1:b", "1:n1:b")
}

func TestHeldRoomGoesToNobodyElseUntilTheCommitEnds(t *testing.T) {
	for _, aborted := range []bool{false, true} {
		w := newWorld(t, 2)
		w.commit("c", specs{"web": service(2, "a")})
		w.plan()
		w.wantCommit("c", "Preparing", "")
		w.put(&corev1.Namespace{Name: "other"})
		urgent := service(1, "x")
		urgent.Priority = 9
		w.put(&api.Workload{Namespace: "other", Name: "urgent", Spec: urgent})
		if w.plan(); w.view().LiveOn("n1") != 0 {
			t.Fatal("other work took the held room")
		}
		if aborted {
			w.do(&fsm.Command{Abort: &fsm.Abort{Namespace: "default", Commit: "c"}})
		}
		if w.run(); w.view().Workload("other/urgent").Ready() != aborted || len(w.planner.holds) > 0 {
			t.Errorf("aborted %t: the other work has %+v, and holds are %v", aborted, w.view().Workload("other/urgent").Counts, w.planner.holds)
		}
	}
}

func TestRoomIsHeldForAPrerequisiteAndWhatWaitsForIt(t *testing.T) {
	w := newWorld(t, 2)
	web := service(1, "a")
	web.After = []string{"migrate"}
	w.commit("c", specs{"web": web, "migrate": batch(1), "a-job": batch(5)})
	w.run()
	w.want("migrate", "0:n1:job")
	w.want("a-job")
	w.report(succeeded, w.live("migrate")...)
	w.run()
	w.wantCommit("c", "Active", "")

	w.commit("too-big", specs{"web": func() api.WorkloadSpec { web.Command = []string{"b"}; return web }(), "migrate": batch(9)})
	w.run()
	w.wantCommit("too-big", api.AbortUnplaceable, "workload migrate")
}

func TestCommitSwapsWorkloadsBetweenFullNodes(t *testing.T) {
	w := newWorld(t, 1, 1)
	w.apply("a", on("n1", service(1, "v1")))
	w.apply("b", on("n2", service(1, "v1")))
	w.run()
	w.commit("swap", specs{"a": on("n2", service(1, "v2")), "b": on("n1", service(1, "v2"))})
	w.run()
	w.wantCommit("swap", "Active", "")
	w.want("a", "0:n2:v2")
}

func TestCommitRollsThroughLittleRoomWithNoGap(t *testing.T) {
	w := newWorld(t, 4, 4, 1)
	spec := service(8, "a")
	w.apply("web", spec)
	w.run()
	w.keeps("web", 8, 9)
	spec.Command = []string{"b"}
	w.commit("c", specs{"web": spec})
	w.run()
	w.wantCommit("c", "Active", "")
}

func TestCommitWaitsBrieflyForASuspectNode(t *testing.T) {
	w := newWorld(t, 1)
	w.setLiveness(api.Suspect, "n1")
	w.commit("early", specs{"web": service(1, "a")})
	w.run()
	w.wantCommit("early", "Pending", "suspect")
	w.pass(suspectPatience)
	w.wantCommit("early", api.AbortUnplaceable, "n1 is suspect")
	w.commit("in-time", specs{"web": service(1, "a")})
	w.run()
	w.setLiveness(api.Alive, "n1")
	w.run()
	w.wantCommit("in-time", "Active", "")
}

func TestCommitRunsOutOfTime(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("stage", stateful(api.Cutover, 1, "deaf"))
	w.run()
	w.commit("c", specs{"stage": stateful(api.Cutover, 1, "b")})
	w.run()
	w.want("stage", "0:n1:deaf/quiesce")
	if why := w.planner.Why("default/stage", nil, w.now).Summary; !strings.Contains(why, "commit c") {
		t.Errorf("why says %q", why)
	}
	w.pass(5 * time.Minute)
	w.wantCommit("c", api.AbortDeadline, "to answer quiesce")
	w.want("stage", "0:n1:deaf")
}

func TestCommitsAndDrainsWaitForEachOther(t *testing.T) {
	w := newWorld(t, 4, 4)
	w.apply("web", service(1, "a"))
	w.run()
	w.drain(false, "n1")
	w.plan()
	w.commit("c", specs{"web": service(1, "b")})
	w.plan()
	w.wantCommit("c", "Pending", "the drain of n1")
	w.run()
	w.wantCommit("c", "Active", "")

	w.uncordon("n1")
	w.commit("d", specs{"web": service(1, "c")})
	w.plan()
	w.drain(true, "n2")
	w.plan()
	w.want("web", "0:n2:b")
	w.wantDrain("n2", api.Draining, "commit d has the node on its roster")
	w.run()
	w.wantDrain("n2", api.Drained, "")
	w.want("web", "0:n1:c")
}

func summarize(preview *api.Preview) string {
	var lines []string
	for _, c := range preview.Tasks {
		lines = append(lines, fmt.Sprintf("%s %s/%d %s>%s first=%t", c.Action, c.Workload, c.Index, c.From, c.To, c.StopsFirst))
	}
	for _, text := range slices.Concat(preview.Gaps, preview.Problems) {
		lines = append(lines, strings.Join(strings.Fields(text)[:4], " "))
	}
	return strings.Join(lines, "\n")
}

func TestPreviewsSayWhatHappensAndChangeNothing(t *testing.T) {
	w := newWorld(t, 4, 2)
	single := on("n1", service(1, "a"))
	single.Update.Strategy = api.Recreate
	w.apply("db", single)
	w.apply("gone", on("n1", service(1, "a")))
	w.apply("web", on("n1", service(1, "a")))
	w.run()
	w.apply("web", service(1, "a"))
	w.run()

	const drain = "stay db/0 n1> first=false\nstay gone/0 n1> first=false\nmove web/0 n1>n2 first=false\ndb: no node fits\ngone: no node fits"
	if got := summarize(w.planner.PreviewDrain(api.DrainPreviewRequest{Nodes: []string{"n1"}}, w.now)); got != drain {
		t.Errorf("the drain would be\n%s", got)
	}
	if got := summarize(w.planner.PreviewDrain(api.DrainPreviewRequest{Nodes: []string{"n1"}, Force: true}, w.now)); !strings.Contains(got, "db: its last serving") {
		t.Errorf("the forced drain would be\n%s", got)
	}

	single.Command = []string{"b"}
	commit := commitOf("c", specs{"db": single, "web": on("n2", service(1, "a")), "job": batch(1)})
	commit.Spec.Prune = true
	preview, err := w.planner.PreviewCommit(w.put(commit).Record.(*fsm.Commit), nil, w.now)
	const want = "replace db/0 n1>n1 first=true\nqueue job/0 > first=false\nmove web/0 n1>n2 first=false\nstop gone/0 n1> first=false\ndb: the old task"
	if err != nil || summarize(preview) != want || len(preview.Diffs) != 4 || *preview.Parent != 4 {
		t.Fatalf("the commit would be\n%s\n%v", summarize(preview), err)
	}
	w.run()
	w.want("db", "0:n1:b")
	w.want("web", "0:n2:a")
}

func TestCommitIsActiveOnlyOnceItsTasksHaveMovedOrGone(t *testing.T) {
	w := newWorld(t, 3, 3)
	w.apply("web", on("n1", service(3, "a")))
	w.run()
	for name, want := range [][]string{{"0:n2:a", "1:n2:a", "2:n2:a"}, {"0:n2:a"}} {
		w.after = func() {
			if c := fsm.Lookup[*fsm.Commit](w.view(), fmt.Sprint("default/", name)); c.Phase() == api.CommitActive {
				w.want("web", want...)
			}
		}
		w.commit(fmt.Sprint(name), specs{"web": on("n2", service(int32(len(want)), "a"))})
		w.run()
		w.wantCommit(fmt.Sprint(name), "Active", "")
	}
}

func TestRoomForAMoveThatIsNoLongerNeededIsGivenUp(t *testing.T) {
	w := newWorld(t, 1, 1)
	w.apply("web", service(1, "a"))
	w.run()
	w.commit("c", specs{"web": on("n2", service(1, "a"))})
	w.plan()
	node := w.view().Node("n1").Node()
	node.Labels = map[string]string{"host": "n2"}
	w.put(node)
	w.run()
	w.wantCommit("c", "Active", "")
	if w.want("web", "0:n1:a"); len(w.planner.holds) > 0 {
		t.Errorf("room is still held: %v", w.planner.holds)
	}
}

func TestACutTakesInATaskWhoseNodeComesAndGoes(t *testing.T) {
	for _, diesAgain := range []bool{false, true} {
		w := newWorld(t, 2, 2)
		patient := stateful(api.Cutover, 1, "v1")
		patient.ReplaceAfter = "1h"
		w.apply("a", patient)
		w.apply("b", on("n2", stateful(api.Cutover, 1, "v1")))
		w.run()
		w.setLiveness(api.Dead, "n1")
		w.commit("c", specs{"a": stateful(api.Cutover, 1, "v2"), "b": stateful(api.Cutover, 1, "v2")})
		w.plan()
		w.giveReceipts()
		w.setLiveness(api.Alive, "n1")
		w.want("a", "0:n1:v1/quiesce")
		if diesAgain {
			state, _ := w.answer(w.live("b")[0])
			w.report(state, w.live("b")[0])
			w.setLiveness(api.Dead, "n1")
		}
		w.run()
		w.wantCommit("c", "Active", "")
	}
}

func TestACutTakesInTasksThatAnEarlierCommitReleases(t *testing.T) {
	w := newWorld(t, 4)
	w.apply("b", stateful(api.Cutover, 1, "v1"))
	w.run()
	w.commit("first", specs{"a": stateful(api.Cutover, 1, "v1")})
	w.plan()
	w.giveReceipts()
	w.plan()
	w.commit("second", specs{"a": stateful(api.Cutover, 1, "v2"), "b": stateful(api.Cutover, 1, "v2")})
	w.plan()
	w.giveReceipts()
	w.want("a", "0:n1:v1/held")
	w.report(ready, w.live("a")...)
	w.run()
	w.wantCommit("second", "Active", "")
}

func TestAnIndexWithNoHoldBorrowsOneThatCannotBeUsedYet(t *testing.T) {
	w := newWorld(t, 4, 4, 4)
	spec := on("n1", service(2, "a"))
	w.apply("db", spec)
	w.run()
	spec = service(3, "b")
	spec.Exclusive, spec.Placement.MaxPerNode = true, 1
	w.commit("c", specs{"db": spec})
	w.plan()
	w.giveReceipts()
	// Indexes 0 and 2 use up their holds, and 2 is then lost. The only node left for it has the hold of 1.
	db := w.workload("db")
	free := map[string]string{"n2": "n3", "n3": "n2"}[db.Holds[1].Node]
	w.report(canceled, w.live("db")[0])
	starts := []fsm.Start{{Index: 0, Node: free}, {Index: 2, Node: free}}
	w.do(&fsm.Command{Plan: &fsm.Plan{Workloads: []fsm.WorkloadPlan{{Key: db.Key(), UID: db.Meta.UID, Generation: db.Meta.Generation, Starts: starts}}}})
	w.report(canceled, w.live("db")[2])
	w.elect()
	w.run()
	w.wantCommit("c", "Active", "")
}

func TestTheDryRunOfGoingBackNamesTheFailingTasksThatWouldStop(t *testing.T) {
	w := newWorld(t, 8)
	w.apply("web", service(1, "a"))
	w.run()
	w.apply("web", service(1, "crash"))
	w.run()
	w.want("web", "0:n1:a", "0:n1:crash")
	preview, err := w.planner.PreviewCommit(w.put(commitOf("back", specs{"web": service(1, "a")})).Record.(*fsm.Commit), nil, w.now)
	if err != nil || len(preview.Tasks) != 1 || preview.Tasks[0].Action != api.TaskStop || preview.Tasks[0].Task != w.live("web")[1].Name() || preview.Gaps != nil {
		t.Fatalf("the commit would be %+v: %v", preview, err)
	}
	w.run()
	w.want("web", "0:n1:a")
}
