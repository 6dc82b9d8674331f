package planner

import (
	"slices"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestBatchRunsEachIndexOnce(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("sweep", batch(3))
	w.run()
	w.report(succeeded, w.live("sweep")[0])
	w.report(exhausted, w.live("sweep")[0])
	w.elect()
	w.run()
	w.want("sweep", "2:n1:job")
	w.report(succeeded, w.live("sweep")...)
	w.run()
	w.want("sweep")
	if c := w.workload("sweep").Counts; c.Succeeded != 2 || c.Failed != 1 {
		t.Errorf("counts are %+v", c)
	}

	again := batch(1)
	again.RestartToken = "1"
	w.apply("sweep", again)
	w.run()
	w.want("sweep", "0:n1:job")
}

func TestAfterAndSecretsGateAStart(t *testing.T) {
	w := newWorld(t, 4)
	w.editNode("n1", func(s *api.NodeSpec) { s.Trust = api.TrustPinned })
	app := service(1, "app")
	app.After, app.Secrets = []string{"migrate", "db"}, []string{"keys"}
	w.apply("app", app)
	for _, step := range []struct {
		waitsFor string
		then     func()
	}{
		{"secret keys", func() { w.put(&api.Secret{Namespace: "default", Name: "keys"}) }},
		{"migrate, which does not exist", func() { w.apply("migrate", batch(1)) }},
		{"it starts after migrate, which has not succeeded", func() { w.report(succeeded, w.live("migrate")...) }}, // the CLI reads the name from these words
		{"db, which does not exist", func() { w.apply("db", service(1, "db")) }},
	} {
		w.run()
		w.want("app")
		w.wantCondition("app", api.ConditionWaiting, step.waitsFor)
		step.then()
	}
	w.plan()
	w.want("app")
	w.run()
	w.want("app", "0:n1:app")
}

func TestPerNodeFollowsTheFleet(t *testing.T) {
	w := newWorld(t, 2, 2, 2)
	spec := service(1, "a")
	spec.Mode, spec.Placement.NodeSelector = api.ModePerNode, "host!=n2"
	w.apply("agent", spec)
	w.run()
	w.addNode("n4", api.Inventory{CPU: "2"})
	w.run()
	w.want("agent", "0:n1:a", "1:n3:a", "2:n4:a")

	// A dead node holds up no rollout, and catches up when it returns.
	w.setLiveness(api.Dead, "n3")
	spec.Command = []string{"b"}
	w.apply("agent", spec)
	w.run()
	w.wantReady("agent")
	w.setLiveness(api.Alive, "n3")
	w.run()
	w.want("agent", "0:n1:b", "1:n3:b", "2:n4:b")

	spec.Placement.NodeSelector = "host=n4"
	w.apply("agent", spec)
	w.run()
	w.want("agent", "2:n4:b")
	w.wantReady("agent")
}

func gangOf(replicas int32) api.WorkloadSpec {
	spec := batch(replicas)
	spec.Placement.Gang, spec.Restart.Policy = true, api.RestartOnFailure
	return spec
}

func TestTwoGangsNeverGetHalfEach(t *testing.T) {
	w := newWorld(t, 2, 2)
	w.apply("a", gangOf(3))
	w.apply("b", gangOf(3))
	w.run()
	w.want("b")
	w.report(succeeded, w.live("a")[0])
	w.run()
	w.want("b")
	w.report(succeeded, w.live("a")...)
	w.run()
	w.wantReady("a")
	if len(w.live("a")) != 0 || len(w.live("b")) != 3 {
		t.Errorf("a has %d and b has %d", len(w.live("a")), len(w.live("b")))
	}
}

func TestGangFailsAndRetriesAsOne(t *testing.T) {
	w := newWorld(t, 3)
	w.apply("train", gangOf(3))
	w.run()
	retry := canceled
	retry.Outcome = &api.Outcome{Error: "exit status 1", Retry: true}
	w.report(succeeded, w.live("train")[0])
	w.report(retry, w.live("train")[0])
	w.plan()
	w.want("train", "2:n1:job!")
	w.run()
	w.want("train")
	w.pass(time.Second)
	w.run()
	w.want("train", "0:n1:job", "1:n1:job", "2:n1:job")
	if prior, done := w.live("train")[2].PriorAttempts, w.workload("train").Counts.Succeeded; prior != 1 || done != 0 {
		t.Errorf("%d prior attempts, and %d count as succeeded", prior, done)
	}

	w.report(exhausted, w.live("train")[1])
	w.run()
	w.pass(time.Hour)
	w.want("train")
	w.wantCondition("train", api.ConditionFailed, "exit status 1")
}

func TestGangMovesAsOne(t *testing.T) {
	w := newWorld(t, 1, 1)
	w.apply("train", gangOf(2))
	w.run()
	first := w.live("train")[0].Gang
	w.addNode("n3", api.Inventory{CPU: "1"})
	w.setLiveness(api.Dead, "n2")
	w.run()
	if live := w.live("train"); len(live) != 2 || live[0].Gang == first || live[0].Gang != live[1].Gang || live[0].PriorAttempts != 0 {
		t.Errorf("tasks are %+v", live)
	}
}

func TestResizedGangStartsAgain(t *testing.T) {
	w := newWorld(t, 4)
	spec := service(3, "a")
	spec.Placement.Gang = true
	for _, replicas := range []int32{3, 2, 4, 0} {
		spec.Replicas = &replicas
		w.apply("ring", spec)
		w.run()
		w.wantReady("ring")
	}
}

func scheduled(overlap api.Overlap) api.WorkloadSpec {
	spec := batch(1)
	spec.Schedule = &api.Schedule{Cron: "0 * * * *", Overlap: overlap}
	return spec
}

func TestScheduleFiresOnceAcrossLeadersAndOutages(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("hourly", scheduled(""))
	w.run()
	w.want("hourly")
	runs := map[uint64]bool{}
	finish := func() {
		w.elect()
		w.run()
		for _, task := range w.live("hourly") {
			runs[task.ID] = true
			w.report(succeeded, task)
		}
		w.elect()
		w.run()
		w.want("hourly")
	}
	for i, gap := range []time.Duration{time.Hour, 30 * time.Minute, 50 * time.Hour, -3 * time.Hour, 3 * time.Hour, 30 * time.Minute} {
		w.pass(gap)
		if finish(); len(runs) != []int{1, 1, 2, 2, 2, 3}[i] {
			t.Fatalf("%d runs after step %d", len(runs), i)
		}
	}
	if records := len(slices.Collect(w.view().Tasks())); records > 2 {
		t.Errorf("%d records of one index are kept", records)
	}
}

func TestScheduleOverlap(t *testing.T) {
	for overlap, want := range map[api.Overlap]struct{ replaced, runsAfter bool }{
		api.OverlapDrop: {}, api.OverlapQueue: {runsAfter: true}, api.OverlapReplace: {replaced: true},
	} {
		w := newWorld(t, 2)
		w.apply("hourly", scheduled(overlap))
		w.run()
		w.keeps("hourly", 0, 1)
		w.pass(time.Hour)
		w.run()
		first := w.live("hourly")[0].ID
		w.pass(time.Hour)
		w.run()
		replaced := w.live("hourly")[0].ID != first
		w.report(succeeded, w.live("hourly")...)
		w.run()
		if runsAfter := len(w.live("hourly")) == 1; replaced != want.replaced || runsAfter != want.runsAfter {
			t.Errorf("%s: replaced %v, runs after %v", overlap, replaced, runsAfter)
		}
	}
}

func TestEditingOrResumingAScheduleRunsNothing(t *testing.T) {
	w := newWorld(t, 2)
	spec := scheduled("")
	spec.Schedule.Suspend = true
	w.apply("hourly", spec)
	w.run()
	w.pass(90 * time.Minute)
	spec = scheduled("")
	spec.Command = []string{"new"}
	w.apply("hourly", spec)
	w.run()
	w.want("hourly")
	w.pass(30 * time.Minute)
	w.want("hourly", "0:n1:new")
}

func TestDeletedTaskIsReplaced(t *testing.T) {
	w := newWorld(t, 1)
	w.apply("web", service(1, "a"))
	w.run()
	old := w.live("web")[0]
	w.do(&fsm.Command{Delete: &fsm.Delete{Kind: api.KindTask, Namespace: "default", Name: old.Name()}})
	w.run()
	if all := slices.Collect(w.view().Tasks()); len(all) != 1 || all[0].ID <= old.ID {
		t.Errorf("tasks are %+v", all)
	}
}
