package planner

import (
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

func stateful(strategy api.UpdateStrategy, replicas int32, command string) api.WorkloadSpec {
	spec := service(replicas, command)
	spec.Update.Strategy = strategy
	return spec
}

// step lets each task answer once, and the planner act on that.
func (w *world) step() {
	w.t.Helper()
	for t := range w.view().Tasks() {
		if state, news := w.answer(t); news {
			w.report(state, t)
		}
	}
	w.plan()
}

func TestHandoverQuiescesOnlyOnceTheNewTaskIsReady(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("s", stateful(api.Handover, 1, "a"))
	w.run()
	w.apply("s", stateful(api.Handover, 1, "crash"))
	w.run()
	w.want("s", "0:n1:a", "0:n1:crash/held")

	w.apply("s", stateful(api.Handover, 1, "b"))
	w.plan()
	w.step()
	w.want("s", "0:n1:a", "0:n1:b/held")
	w.step()
	w.want("s", "0:n1:a/quiesce", "0:n1:b/held")
	w.step()
	w.want("s", "0:n1:a!", "0:n1:b")
}

func TestHandoverWithNoRoomQuiescesThenStopsThenStarts(t *testing.T) {
	w := newWorld(t, 2)
	w.apply("s", stateful(api.Handover, 2, "a"))
	w.run()
	w.keeps("s", 1, 2)
	w.apply("s", stateful(api.Handover, 2, "b"))
	w.plan()
	w.want("s", "0:n1:a/quiesce", "1:n1:a")
	w.step()
	w.want("s", "0:n1:a!", "1:n1:a")
	w.step()
	w.want("s", "0:n1:b", "1:n1:a")
	w.run()
	w.want("s", "0:n1:b", "1:n1:b")
}

func TestACalledOffHandoverResumes(t *testing.T) {
	for name, callOff := range map[string]func(*world){
		"uncordon":        func(w *world) { w.uncordon("n1") },
		"the new is lost": func(w *world) { w.setLiveness(api.Dead, "n2") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 1)
			w.apply("s", stateful(api.Cutover, 1, "deaf"))
			w.run()
			w.drain(false, "n1")
			w.run()
			w.want("s", "0:n1:deaf/quiesce", "0:n2:deaf/held")
			w.pass(quiescePatience)
			w.wantDrain("n1", api.Draining, "has not answered quiesce")
			callOff(w)
			w.run()
			w.want("s", "0:n1:deaf")
		})
	}
}

func TestATaskThatLostItsStateStopsWhenItsNodeReturns(t *testing.T) {
	w := newWorld(t, 1, 1)
	w.apply("s", stateful(api.Handover, 1, "a"))
	w.run()
	w.setLiveness(api.Dead, "n1")
	w.round(func() {})
	w.setLiveness(api.Alive, "n1")
	w.run()
	w.want("s", "0:n2:a")
}

func TestAnExclusiveIndexWaitsOutItsLease(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*world)
		wait      time.Duration
	}{
		"from the last renewal": {func(*world) {}, 10 * time.Second},
		"a later renewal extends nothing": {func(w *world) {
			w.setLiveness(api.Alive, "n1")
			w.planner.SetVitals("n1", placement.Vitals{}, w.now)
		}, 10 * time.Second},
		"from a new leader's start": {func(w *world) { w.elect() }, 17 * time.Second},
		"across deletion": {func(w *world) {
			w.do(&fsm.Command{Delete: &fsm.Delete{Kind: api.KindWorkload, Namespace: "default", Name: "db"}})
			w.apply("db", service(1, "a"))
		}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 1)
			spec := service(1, "a")
			spec.Exclusive = true
			w.apply("db", spec)
			w.run()
			w.pass(time.Minute)
			w.planner.SetVitals("n1", placement.Vitals{}, w.now)
			w.pass(7 * time.Second)
			w.setLiveness(api.Dead, "n1")
			w.plan()
			test.meanwhile(w)
			w.plan()
			w.pass(test.wait - time.Millisecond)
			w.want("db")
			w.wantCondition("db", api.ConditionWaiting, "lease")
			if w.pass(2 * time.Millisecond); len(w.live("db")) != 1 {
				t.Error("the index did not start once the lease had lapsed")
			}
		})
	}
}

// handoverUnderCut has a handover whose new task is ready, and whose old one a stuck Commit has quiesced.
func handoverUnderCut(t *testing.T) (w *world, abort func()) {
	w = newWorld(t, 8)
	w.apply("a", stateful(api.Handover, 1, "v1"))
	w.apply("b", stateful(api.Cutover, 1, "deaf"))
	w.run()
	w.apply("a", stateful(api.Handover, 1, "v2"))
	w.plan()
	w.commit("c", specs{"a": stateful(api.Cutover, 1, "v3"), "b": stateful(api.Cutover, 1, "v3")})
	w.plan()
	w.giveReceipts()
	for _, task := range w.live("a") {
		state, _ := w.answer(task)
		w.report(state, task)
	}
	w.want("a", "0:n1:v1/quiesce", "0:n1:v2/held")
	return w, func() { w.do(&fsm.Command{Abort: &fsm.Abort{Namespace: "default", Commit: "c"}}) }
}

func TestAHandoverEndsAfterTheCommitThatInterruptedIt(t *testing.T) {
	w, abort := handoverUnderCut(t)
	w.run()
	abort()
	w.run()
	w.want("a", "0:n1:v2")
}

func TestATaskThatHasJustResumedIsNotTakenForQuiesced(t *testing.T) {
	w, abort := handoverUnderCut(t)
	w.round(abort)
	w.want("a", "0:n1:v1", "0:n1:v2/held")
	w.run()
	w.want("a", "0:n1:v2")
}
