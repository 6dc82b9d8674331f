package planner

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

var seeds = flag.Uint64("seeds", 150, "how many seeds to simulate")

// TestSimulation has operators, nodes and elections act at random, also between the making of a plan and its applying.
// Nothing may be overbooked or doubled on the way, and when the disturbance stops every workload must become ready.
func TestSimulation(t *testing.T) {
	for seed := range *seeds {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed) }) {
			return
		}
	}
}

const simulatedCores = 6

func simulate(t *testing.T, seed uint64) {
	s := simulation{newWorld(t, slices.Repeat([]int{simulatedCores}, 4)...), rand.New(rand.NewPCG(seed, 1))}
	s.after = s.checkSafety
	for range 200 {
		switch s.rng.IntN(10) {
		case 0, 1, 2:
			s.round(func() {})
		case 3:
			s.round(s.disturb)
		case 4, 5, 6:
			s.answerSome()
		default:
			s.disturb()
		}
	}

	for n := range fsm.All[*fsm.Node](s.view(), "") {
		s.uncordon(n.Key())
		s.addNode(n.Key(), api.Inventory{CPU: "64"})
	}
	s.after = func() {}
	s.run()
	for w := range fsm.All[*fsm.Workload](s.view(), "") {
		if spec := *w.Spec(); spec.Command[0] == "crash" || w.Counts.Failed > 0 {
			spec.Command = []string{"mended"}
			s.apply(w.Meta.Name, spec)
		}
	}
	for range 6 {
		s.run()
		s.pass(time.Minute)
		for task := range s.view().Tasks() {
			if task.Live() && task.Template.Spec.Mode == api.ModeBatch {
				s.report(succeeded, task)
			}
		}
	}
	s.run()
	s.checkRest()
}

type simulation struct {
	*world
	rng *rand.Rand
}

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

func (s simulation) randomSpec() api.WorkloadSpec {
	spec := service(s.rng.Int32N(5), pick(s.rng, "a", "a", "b", "crash"))
	spec.Mode = pick(s.rng, api.ModeService, api.ModeService, api.ModeService, api.ModeBatch, api.ModePerNode)
	spec.Update.Strategy = pick(s.rng, api.Rolling, api.Rolling, api.Recreate)
	spec.Priority = s.rng.Int32N(2)
	if spec.Mode != api.ModePerNode {
		spec.Placement = pick(s.rng, api.Placement{}, api.Placement{}, api.Placement{Gang: true}, api.Placement{Sticky: true},
			api.Placement{MaxPerNode: 1}, api.Placement{NodeSelector: "host!=n1"})
	}
	return spec
}

func (s simulation) disturb() {
	name, node := pick(s.rng, "a", "b", "c"), pick(s.rng, "n1", "n2", "n3", "n4")
	switch s.rng.IntN(12) {
	case 0, 1, 2:
		s.put(&api.Workload{Namespace: "default", Name: name, Spec: s.randomSpec()})
	case 3:
		s.put(&api.Commit{Namespace: "default", Name: fmt.Sprint("c", s.view().Index()), Spec: api.CommitSpec{
			Workloads: []api.CommitWorkload{{Name: "a", Spec: s.randomSpec()}, {Name: "b", Spec: s.randomSpec()}},
		}})
	case 4:
		s.try(&fsm.Command{Delete: &fsm.Delete{Kind: api.KindWorkload, Namespace: "default", Name: name}})
	case 5:
		s.drain(s.rng.IntN(3) == 0, node)
	case 6:
		s.uncordon(node)
	case 7, 8:
		s.setLiveness(pick(s.rng, api.Alive, api.Alive, api.Suspect, api.Dead), node)
	case 9:
		s.now = s.now.Add(time.Duration(s.rng.IntN(40)) * time.Second)
	case 10:
		if live := s.live(name); len(live) > 0 {
			s.report(pick(s.rng, refused, exhausted, canceled), pick(s.rng, live...))
		}
	case 11:
		if s.planner.inFlight == nil {
			s.elect()
		}
	}
}

func (s simulation) answerSome() {
	for task := range s.view().Tasks() {
		if state, news := s.answer(task); news && s.rng.IntN(3) > 0 {
			s.report(state, task)
		}
	}
}

func (s simulation) checkSafety() {
	view := s.view()
	for n := range fsm.All[*fsm.Node](view, "") {
		if live := view.LiveOn(n.Key()); live > simulatedCores && n.Facts.Inventory.CPU != "64" {
			s.t.Fatalf("%s has %d one-core tasks", n.Key(), live)
		}
	}
	for w := range fsm.All[*fsm.Workload](view, "") {
		seen := map[int32]*fsm.Task{}
		for _, task := range s.live(w.Meta.Name) {
			other := seen[task.Index]
			if other != nil && task.Template.Spec.Placement.Sticky && other.Template.Spec.Placement.Sticky && other.Node == task.Node {
				s.t.Fatalf("%s and %s share a data directory", other.Name(), task.Name())
			}
			if first := s.live(w.Meta.Name)[0]; task.Gang != 0 && first.Gang != 0 && task.Gang != first.Gang {
				s.t.Fatalf("%s and %s are of two gangs", first.Name(), task.Name())
			}
			seen[task.Index] = task
		}
	}
}

func (s simulation) checkRest() {
	view := s.view()
	for w := range fsm.All[*fsm.Workload](view, "") {
		// A sticky index cannot follow a rule that its node does not meet, but no spec here has both.
		s.wantReady(w.Meta.Name)
		s.wantCondition(w.Meta.Name, api.ConditionWaiting, "")
		if records := len(slices.Collect(view.TasksOf("default", w.Meta.Name))); records > 3*int(w.Desired()) {
			s.t.Errorf("%s keeps %d records for %d indexes", w.Key(), records, w.Desired())
		}
	}
	for task := range view.Tasks() {
		if view.Workload(task.Template.Key) == nil {
			s.t.Errorf("%s has outlived its workload", task.Name())
		}
	}
	for c := range fsm.All[*fsm.Commit](view, "") {
		if !c.Phase().Finished() {
			s.t.Errorf("commit %s is still %s", c.Key(), c.Phase())
		}
	}
	if err := view.Audit("default"); err != nil {
		s.t.Error(err)
	}
	plans := s.plans
	if s.planner.Waiting() {
		s.t.Errorf("the planner still watches %v", sortedKeys(s.planner.active))
	}
	s.elect()
	if s.plan(); s.plans != plans {
		s.t.Error("a new leader found something to do that the last had missed")
	}
}
