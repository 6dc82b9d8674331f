package planner

import (
	"slices"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestReplicasSpreadInOneEntryAndThenWriteNothing(t *testing.T) {
	w := newWorld(t, 4, 4, 4)
	w.apply("web", service(3, "a"))
	w.run()
	w.want("web", "0:n1:a", "1:n2:a", "2:n3:a")
	w.elect()
	w.plan()
	if w.plans != 1 || !w.planner.Wake().IsZero() || w.planner.Waiting() {
		t.Errorf("%d plans, waking at %v", w.plans, w.planner.Wake())
	}
}

func TestWaitingWorkSaysWhyAndStartsWhenRoomFrees(t *testing.T) {
	w := newWorld(t, 1)
	w.apply("first", service(1, "a"))
	w.apply("second", service(1, "b"))
	w.run()
	w.wantCondition("second", api.ConditionWaiting, "cpu")
	if why := w.planner.Why("default/second", nil, w.now); why.Waiting == nil || !strings.Contains(why.Waiting.NearestMiss, "n1") {
		t.Errorf("why is %+v", why)
	}
	w.apply("first", service(0, "a"))
	w.plan()
	w.want("second")
	w.run()
	w.want("second", "0:n1:b")
	w.wantCondition("second", api.ConditionWaiting, "")
}

func TestHigherPriorityGetsFreedRoomFirst(t *testing.T) {
	w := newWorld(t, 1)
	urgent := service(1, "urgent")
	urgent.Priority = 5
	w.apply("job", batch(1))
	w.run()
	w.apply("older", service(1, "older"))
	w.apply("urgent", urgent)
	w.run()
	w.report(succeeded, w.live("job")...)
	w.run()
	w.want("urgent", "0:n1:urgent")
	w.want("older")
}

func TestRollingUpdateStaysWithinSurge(t *testing.T) {
	w := newWorld(t, 8, 8)
	w.apply("web", service(8, "a"))
	w.run()
	w.keeps("web", 8, 10)
	w.apply("web", service(8, "b"))
	w.run()
	w.wantReady("web")
}

func TestStoppingFirstStaysWithinMinAvailable(t *testing.T) {
	for name, c := range map[string]struct {
		cores int
		edit  func(*api.WorkloadSpec)
	}{
		"no room":  {4, func(*api.WorkloadSpec) {}},
		"Recreate": {9, func(s *api.WorkloadSpec) { s.Update.Strategy = api.Recreate }},
		"no surge": {9, func(s *api.WorkloadSpec) { s.Update.MaxSurge = new(int32(0)) }},
		"sticky":   {9, func(s *api.WorkloadSpec) { s.Placement.Sticky = true }},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.cores)
			spec := service(4, "a")
			c.edit(&spec)
			w.apply("web", spec)
			w.run()
			w.keeps("web", 3, 4)
			spec.Command = []string{"b"}
			w.apply("web", spec)
			w.run()
			w.wantReady("web")

			spec.Command = []string{"crash"}
			w.apply("web", spec)
			w.run()
			w.want("web", "0:n1:crash", "1:n1:b", "2:n1:b", "3:n1:b")
		})
	}
}

func TestUpdateThatNeedsItsOwnPortStopsFirstAndSaysSo(t *testing.T) {
	w := newWorld(t, 4)
	spec := service(1, "a")
	spec.Resources.Ports = []api.Port{{Name: "http", Port: 8080}}
	w.apply("web", spec)
	w.run()
	spec.Command = []string{"b"}
	w.apply("web", spec)
	w.plan()
	w.want("web", "0:n1:a!")
	w.wantCondition("web", api.ConditionWaiting, "gap")
	w.run()
	w.want("web", "0:n1:b")
	w.wantCondition("web", api.ConditionWaiting, "")
}

func TestUpdateThatFitsNowhereStopsNothing(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("web", service(1, "a"))
	w.run()
	huge := service(1, "b")
	huge.Resources.CPU = "3"
	for _, huge.Update.Strategy = range []api.UpdateStrategy{api.Rolling, api.Recreate} {
		w.apply("web", huge)
		w.run()
		w.want("web", "0:n1:a")
		w.wantCondition("web", api.ConditionWaiting, "cpu")
	}
}

func TestBadReleaseLeavesTheOldOneServing(t *testing.T) {
	w := newWorld(t, 8)
	w.apply("web", service(2, "a"))
	w.run()
	original := w.live("web")
	w.keeps("web", 2, 4)

	w.apply("web", service(2, "crash"))
	w.run()
	w.want("web", "0:n1:a", "0:n1:crash", "1:n1:a")
	w.wantCondition("web", api.ConditionWaiting, "keeps failing")
	w.report(exhausted, w.live("web")[2])
	w.run()
	w.want("web", "0:n1:a", "1:n1:a")
	w.wantCondition("web", api.ConditionFailed, "exit status 1")

	w.apply("web", service(2, "a"))
	w.run()
	w.wantReady("web")
	if !slices.Equal(w.live("web"), original) {
		t.Error("going back replaced the tasks that had kept serving")
	}
}

func TestEditsThatDoNotChangeHowATaskRunsRestartNothing(t *testing.T) {
	w := newWorld(t, 4, 4)
	w.apply("web", service(2, "a"))
	w.run()
	before := w.live("web")
	spec := service(3, "a")
	spec.Priority, spec.Update.MinReady, spec.Resources.CPU, spec.Restart.Policy = 3, "9s", "1000m", api.RestartAlways
	spec.Placement.NodeSelector = "host"
	w.apply("web", spec)
	w.run()
	if after := w.live("web"); len(after) != 3 || !slices.Equal(after[:2], before) {
		t.Errorf("tasks went from %v to %v", before, after)
	}
}

func TestTasksLeaveANodeThatNoLongerSuits(t *testing.T) {
	w := newWorld(t, 4, 4)
	w.apply("web", service(2, "a"))
	w.run()
	w.keeps("web", 2, 3)
	spec := service(2, "a")
	spec.Placement.NodeSelector = "host=n2"
	w.apply("web", spec)
	w.run()
	w.want("web", "0:n2:a", "1:n2:a")
}

func TestOnePerNodeRollsInPlace(t *testing.T) {
	for name, rule := range map[string]api.Placement{
		"maxPerNode":      {MaxPerNode: 1},
		"excludes itself": {Labels: []string{"db"}, Excludes: []string{"db"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 4, 4)
			spec := service(2, "a")
			spec.Placement = rule
			w.apply("db", spec)
			w.run()
			w.keeps("db", 2, 3)
			spec.Command = []string{"b"}
			w.apply("db", spec)
			w.run()
			w.want("db", "0:n1:b", "1:n2:b")
		})
	}
}

func TestNewCoResidencyLabelsCountWithoutARestart(t *testing.T) {
	w := newWorld(t, 4)
	spec := service(1, "a")
	w.apply("planner", spec)
	w.run()
	id := w.live("planner")[0].ID
	spec.Placement.Labels = []string{"noisy"}
	w.apply("planner", spec)
	shy := service(1, "b")
	shy.Placement.Excludes = []string{"noisy"}
	w.apply("shy", shy)
	w.run()
	w.wantCondition("shy", api.ConditionWaiting, "co_residency")
	if w.live("planner")[0].ID != id {
		t.Error("the edit restarted the task")
	}
}

func TestRevocationAndLoweredTrustStopAtOnce(t *testing.T) {
	w := newWorld(t, 4)
	signed := service(1, "a")
	signed.Artifact = &api.Artifact{URL: "https://example.com/a", SHA256: strings.Repeat("a", 64), Package: "acme/a"}
	w.apply("signed", signed)
	w.apply("plain", service(1, "b"))
	w.run()
	w.put(&api.Revocation{Name: "r", Spec: api.RevocationSpec{Type: api.RevokePackage, Value: "acme/a"}})
	w.plan()
	w.want("signed", "0:n1:a!")
	w.want("plain", "0:n1:b")
	w.editNode("n1", func(s *api.NodeSpec) { s.Trust = api.TrustDiscovered })
	w.plan()
	w.want("plain", "0:n1:b!")
	w.run()
	w.wantCondition("signed", api.ConditionWaiting, "workload_revoked")
}

func TestOnlyTheTasksOfAVanishedGPUMove(t *testing.T) {
	w := newWorld(t)
	gpus := []api.GPU{{Index: 0, Model: "T4"}, {Index: 1, Model: "T4"}}
	w.addNode("n1", api.Inventory{CPU: "8", GPUs: gpus})
	spec := service(2, "a")
	spec.Resources.GPU = &api.GPURequest{}
	w.apply("infer", spec)
	w.run()
	stays := w.live("infer")[slices.IndexFunc(w.live("infer"), func(t *fsm.Task) bool { return t.Binding.GPUs[0] == 1 })]
	w.addNode("n2", api.Inventory{CPU: "8", GPUs: gpus})
	w.addNode("n1", api.Inventory{CPU: "8", GPUs: gpus[1:]})
	w.run()
	if live := w.live("infer"); len(live) != 2 || live[0] != stays || live[1].Node != "n2" {
		t.Errorf("tasks are %+v", live)
	}
}

func TestRefusedTaskGoesElsewhereWithBackoff(t *testing.T) {
	w := newWorld(t, 4, 4)
	w.apply("web", service(1, "a"))
	w.plan()
	w.report(refused, w.live("web")...)
	w.plan()
	w.want("web", "0:n2:a")
	w.report(refused, w.live("web")...)
	w.plan()
	w.want("web")
	w.wantCondition("web", api.ConditionWaiting, "port 80 is taken")

	attempts := 0
	for range 300 {
		w.pass(time.Second)
		for len(w.live("web")) > 0 {
			attempts++
			w.report(refused, w.live("web")...)
			w.plan()
		}
	}
	if records := len(slices.Collect(w.view().Tasks())); attempts < 10 || attempts > 30 || records > 2 {
		t.Errorf("%d attempts in five minutes, and %d records", attempts, records)
	}
}
