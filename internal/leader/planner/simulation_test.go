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
	"berth.dev/berth/placement"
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
	defer s.logHistoryIfFailed()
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

	s.run()
	s.checkNoneIsForgotten()

	for n := range fsm.All[*fsm.Node](s.view(), "") {
		s.uncordon(n.Key())
		s.addNode(n.Key(), api.Inventory{CPU: "64"})
	}
	s.run()
	for w := range fsm.All[*fsm.Workload](s.view(), "") {
		if spec := *w.Spec(); spec.Command[0] == "crash" || w.Counts.Failed > 0 {
			spec.Command = []string{"mended"}
			s.commit("mend-"+w.Meta.Name, map[string]api.WorkloadSpec{w.Meta.Name: spec})
			s.run()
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
	if spec.Mode == api.ModeService && s.rng.IntN(2) == 0 {
		spec.Update.Strategy = pick(s.rng, api.Handover, api.Cutover)
	}
	spec.Exclusive = spec.Mode != api.ModePerNode && s.rng.IntN(4) == 0
	spec.Priority = s.rng.Int32N(2)
	if spec.Mode != api.ModePerNode {
		spec.Placement = pick(s.rng, api.Placement{}, api.Placement{}, api.Placement{Gang: true}, api.Placement{Sticky: true},
			api.Placement{MaxPerNode: 1}, api.Placement{NodeSelector: "host!=n1"})
	}
	spec.Placement.Gang = spec.Placement.Gang && !spec.Stateful()
	return spec
}

func (s simulation) disturb() {
	name, node := pick(s.rng, "a", "b", "c"), pick(s.rng, "n1", "n2", "n3", "n4")
	switch s.rng.IntN(14) {
	case 0, 1, 2:
		s.put(&api.Workload{Namespace: "default", Name: name, Spec: s.randomSpec()})
	case 12:
		if c := s.view().NextCommit("default"); c != nil {
			s.do(&fsm.Command{Abort: &fsm.Abort{Namespace: "default", Commit: c.Meta.Name}})
		}
	case 3, 13:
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
	if s.rng.IntN(3) > 0 {
		s.giveReceipts()
	}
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
	s.checkCopies()
}

// checkCopies wants no second copy beside an exclusive task, and no two tasks at work on one index's state.
func (s simulation) checkCopies() {
	view := s.view()
	working := func(t *fsm.Task) bool { return view.PassesState(t) && !t.Quiesced() && !view.Outranked(t) }
	tasks := slices.Collect(view.Tasks())
	for i, a := range tasks {
		for _, b := range tasks[i+1:] {
			switch {
			case a.Template.Key != b.Template.Key || a.Index != b.Index || !a.MayRun() || !b.MayRun():
			case a.Template.Spec.Exclusive || b.Template.Spec.Exclusive:
				s.t.Fatalf("%s and %s are two copies of an exclusive index", a.Name(), b.Name())
			case working(a) && working(b) && a.Stop == "":
				s.t.Fatalf("%s and %s both own one index's state", a.Name(), b.Name())
			}
		}
	}
}

// checkNoneIsForgotten wants a reason for each closed intake, before news of the nodes makes the planner look at everything.
func (s simulation) checkNoneIsForgotten() {
	for w := range fsm.All[*fsm.Workload](s.view(), "") {
		live := s.live(w.Meta.Name)
		for _, task := range live {
			alone := !slices.ContainsFunc(live, func(t *fsm.Task) bool { return t != task && t.Index == task.Index })
			closed := task.Intake == api.IntakeQuiesce || task.Intake == api.IntakeHeld && w.Spec().Stateful() && w.Cut == nil
			if closed && alone && s.view().Node(task.Node).Liveness != api.Dead {
				s.t.Fatalf("%s is left %q", task.Name(), task.Intake)
			}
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
		if task.Live() && task.Intake != api.IntakeOpen || task.Fenced {
			s.t.Errorf("%s is left %q, or fenced", task.Name(), task.Intake)
		}
	}
	for c := range fsm.All[*fsm.Commit](view, "") {
		if !c.Phase().Finished() {
			s.t.Errorf("commit %s is still %s", c.Key(), c.Phase())
		}
	}
	if audit := view.Audit("default"); audit.Fault != "" {
		s.t.Error(audit.Fault)
	}
	if len(s.planner.holds)+len(s.planner.turns)+len(s.planner.leases.lapses) > 0 {
		s.t.Errorf("the planner keeps holds %v, turns %v, leases %v", s.planner.holds, s.planner.turns, s.planner.leases.lapses)
	}
	for n := range fsm.All[*fsm.Node](view, "") {
		if spare := s.spareCores(n.Key()); spare != 64-int(view.LiveOn(n.Key())) {
			s.t.Errorf("the engine has %d cores free on %s, which runs %d tasks", spare, n.Key(), view.LiveOn(n.Key()))
		}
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

// spareCores asks the engine how many more one-core tasks a node would take.
func (s simulation) spareCores(node string) (count int) {
	spec := service(1, "probe")
	demand := placement.Demand{Key: "default/probe", Request: placement.NewRequest("default", "probe", &spec)}
	for index := range int32(65) {
		demand.Slots = append(demand.Slots, placement.Slot{Index: index, Node: node})
	}
	s.planner.engine.Trial(func() { count = len(s.planner.engine.Place(demand, s.now)) })
	return count
}

func (s simulation) logHistoryIfFailed() {
	batch, err := s.state.Changes(0)
	if err != nil || !s.t.Failed() {
		return
	}
	for _, change := range batch.Changes {
		text := ""
		switch r := change.Latest().(type) {
		case *fsm.Task:
			text = fmt.Sprintf("%s on %s gen %d %s ready=%t quiesced=%t intake=%s stop=%s fenced=%t",
				r.Name(), r.Node, r.Template.Generation, r.State.Phase, r.State.Available, r.State.Quiesced, r.Intake, r.Stop, r.Fenced)
		case *fsm.Workload:
			text = fmt.Sprintf("%s gen %d %s cut=%v holds=%v %+v", r.Meta.Name, r.Meta.Generation, r.Body, r.Cut, r.Holds, r.Verdict)
		case *fsm.Commit:
			text = fmt.Sprint(r.Meta.Name, " ", r.Phase(), " ", r.Message)
		case *fsm.Node:
			text = fmt.Sprint(r.Meta.Name, " ", r.Liveness, " draining=", r.Draining())
		}
		s.t.Log(change.Kind, text, map[bool]string{true: "removed"}[change.New == nil])
	}
}
