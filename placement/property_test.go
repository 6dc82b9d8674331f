package placement

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/api"
)

var seeds = flag.Uint64("seeds", 20, "how many random histories the property tests try")

// history drives an engine and the reference through the same random events.
type history struct {
	*testing.T
	reference
	rng     *rand.Rand
	engine  *Engine
	waiting map[string]*Demand
	shapes  []*api.WorkloadSpec
	costs   map[costShape]*costs // what the engine remembered before the plain ranking ran
}

func eachHistory(t *testing.T, step func(*history)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &history{T: t, rng: rand.New(rand.NewPCG(seed, 0)), engine: NewEngine(), waiting: map[string]*Demand{}}
			h.nodes, h.specs = map[string]*api.Node{}, map[*Request]*api.WorkloadSpec{}
			for range 12 {
				h.setNode()
				h.shapes = append(h.shapes, randomSpec(h.rng))
			}
			for i := 0; i < 60 && !t.Failed(); i++ {
				h.event()
				step(h)
			}
			h.checkIndex()
		})
	}
}

func (h *history) anyNode() string { return fmt.Sprint("n", h.rng.IntN(12)) }

func (h *history) setNode() {
	n := randomNode(h.rng, h.anyNode())
	h.nodes[n.Name] = n
	h.engine.SetNode(n)
}

func (h *history) event() {
	switch h.rng.IntN(12) {
	case 0, 1:
		h.setNode()
	case 2:
		name := h.anyNode()
		delete(h.nodes, name)
		h.engine.RemoveNode(name)
	case 3:
		h.revoked = pick(h.rng, nil, []api.RevocationSpec{{Type: api.RevokeNode, Value: h.anyNode()}, {Type: api.RevokePackage, Value: "acme"}})
		h.engine.SetRevocations(h.revoked)
	default:
		for i := 0; i < 3 && len(h.claims) > 0; i++ {
			h.remove(pick(h.rng, h.claims...))
		}
	}
}

func (h *history) remove(c Claim) {
	i := slices.Index(h.claims, c)
	h.claims = slices.Delete(h.claims, i, i+1)
	h.engine.Remove(c)
}

// demand is for a new workload, or replaces a task.
func (h *history) demand() Demand {
	name := fmt.Sprint("w", len(h.specs))
	spec := pick(h.rng, h.shapes...)
	r := NewRequest("default", name, spec)
	h.specs[r] = spec
	d := demand(r, 1+h.rng.IntN(6))
	d.Since = noon.Add(-time.Duration(h.rng.IntN(100)) * time.Second)
	switch h.rng.IntN(8) {
	case 0:
		d.Slots[0].Node = h.anyNode()
	case 1:
		d.Slots[len(d.Slots)-1].Prefer = h.anyNode()
	case 2:
		d.Avoid = []string{h.anyNode()}
	case 3:
		if len(h.claims) > 0 {
			old := pick(h.rng, h.claims...)
			d.Request, d.Slots = old.Request, []Slot{{Index: old.Index, Prefer: old.Node, Replaces: &old}}
		}
	}
	return d
}

// accept checks new claims one by one, and takes their slots out of the demand.
func (h *history) accept(d *Demand, placed []Claim) {
	if d.Request.rules.Gang && len(placed) > 0 && len(placed) < len(d.Slots) {
		h.Errorf("a gang of %d got %d", len(d.Slots), len(placed))
	}
	for _, c := range placed {
		i := slices.IndexFunc(d.Slots, func(s Slot) bool { return s.Index == c.Index })
		if wrong := h.illegal(c, d.Slots[i]); wrong != "" || slices.Contains(d.Avoid, c.Node) {
			h.Errorf("%s on %s, avoiding %v: %s", d.Key, c.Node, d.Avoid, wrong)
		}
		var usage Usage
		for _, other := range h.on(c.Node) {
			usage.Add(other.Request, other.Binding)
		}
		if n := h.nodes[c.Node]; NewRoom(&n.Status.Inventory, n.Spec.Cap()).Admits(&usage, c.Request, c.Binding) != nil {
			h.Errorf("%s on %s is not admitted", d.Key, c.Node)
		}
		h.claims, d.Slots = append(h.claims, c), slices.Delete(slices.Clone(d.Slots), i, i+1)
	}
}

// fitting lists the nodes that the reference would let a slot have.
func (h *history) fitting(d *Demand, slot Slot) (names []string) {
	for name, n := range h.nodes {
		if (slot.Node == "" || slot.Node == name) && !slices.Contains(d.Avoid, name) && len(h.failures(d.Request, slot, n)) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// checkIndex compares the engine with one that is told only how things stand now.
func (h *history) checkIndex() {
	fresh := newEngine(slices.Collect(maps.Values(h.nodes))...)
	fresh.SetRevocations(h.revoked)
	for _, c := range h.claims {
		fresh.Add(c)
	}
	if got, want := dump(h.engine), dump(fresh); !reflect.DeepEqual(got, want) {
		h.Errorf("the index has drifted:\n got %v\nwant %v", got, want)
	}
}

func dump(e *Engine) []string {
	e.index.renumber()
	lines := []string{fmt.Sprint(e.batchTasks, len(e.workloads), len(e.hosts), e.mix.devices)}
	for _, row := range e.index.byName {
		n, free := e.index.nodes[row], e.index.free[row]
		line := fmt.Sprint(n.name, n.all, n.lasting, n.gpus, free.amounts, free.gpuShare, e.index.partition("zone").domains[row] == 0)
		if n.known {
			line += fmt.Sprint(e.index.keys[emptiest][row]>>ordinalBits, e.index.keys[fullest][row]>>ordinalBits, n.host.held, n.host.uses, n.host.nextFree(firstPickedPort))
		}
		own := map[string]int{}
		for id, tasks := range e.workloads {
			own[id.name] = 1000*tasks[n].indexes + len(tasks[n].tenants)
		}
		lines = append(lines, fmt.Sprint(line, own))
	}
	return lines
}

func TestPlaceAgreesWithTheReference(t *testing.T) {
	eachHistory(t, func(h *history) {
		d := h.demand()
		explained := h.engine.Explain(d, noon)
		h.accept(&d, h.engine.Place(d, noon))
		if explained == nil != (len(d.Slots) == 0) {
			h.Fatalf("%d slots were refused, and the explanation was %+v", len(d.Slots), explained)
		}
		if len(d.Slots) == 0 || d.Request.rules.Gang && len(d.Slots) > 1 {
			return
		}
		for _, slot := range d.Slots {
			if names := h.fitting(&d, slot); len(names) > 0 {
				h.Errorf("%s was refused, yet fits on %v", d.Key, names)
			}
		}
		got, want := map[Constraint]int{}, map[Constraint]int{}
		for _, c := range h.engine.Explain(d, noon).Constraints {
			got[Constraint(c.Constraint)] = c.Nodes
		}
		for name, n := range h.nodes {
			for _, c := range h.failures(d.Request, d.Slots[0], n) {
				if d.Slots[0].Node == "" || d.Slots[0].Node == name {
					want[c]++
				}
			}
		}
		if !maps.Equal(got, want) {
			h.Errorf("%s fails %v, but the explanation has %v", d.Key, want, got)
		}
	})
}

// The shortlists, bars and remembered costs must choose what ranking every node for every slot would.
func TestSearchFindsTheBestNode(t *testing.T) {
	eachHistory(t, func(h *history) {
		e, d := h.engine, h.demand()
		var want []Claim
		e.Trial(func() {
			for _, slot := range d.Slots {
				e.index.costs = nil
				k, best := e.judge(&d, noon).ranker(), standing{}
				for _, n := range e.nodes {
					n.outlook = outlook{}
					if next := k.standing(n, &slot); (slot.Node == "" || slot.Node == n.name) && next.beats(&best) {
						best = next
					}
				}
				if best.node != nil {
					want = append(want, Claim{best.node.name, d.Request, slot.Index, k.bind(best.node)})
					e.Add(want[len(want)-1])
				}
			}
		})
		if d.Request.rules.Gang && len(want) < len(d.Slots) {
			want = nil
		}
		e.index.costs = maps.Clone(h.costs)
		got := e.Place(d, noon)
		h.costs = e.index.costs
		if !reflect.DeepEqual(got, want) {
			h.Errorf("%+v: chose %s, want %s", h.specs[d.Request], nodesOf(got), nodesOf(want))
		}
		h.accept(&d, got)
	})
}

func TestNoWakeUpIsLost(t *testing.T) {
	eachHistory(t, func(h *history) {
		d := h.demand()
		h.engine.Want(d)
		h.waiting[d.Key] = &d
		answered := false
		for rounds := 0; h.engine.Pending(); rounds++ {
			for _, outcome := range h.engine.Schedule(noon, 1+h.rng.IntN(8)) {
				h.accept(h.waiting[outcome.Key], outcome.Placed)
				answered = answered || outcome.Key == d.Key && outcome.Waiting == len(d.Slots)
			}
			if rounds > 1000 {
				h.Fatal("the queue does not come to rest")
			}
		}
		if !answered {
			h.Errorf("no outcome said that %d slots of %s wait", len(d.Slots), d.Key)
		}
		for _, key := range slices.Sorted(maps.Keys(h.waiting)) {
			d := h.waiting[key]
			if len(d.Slots) == 0 || h.rng.IntN(20) == 0 || d.Slots[0].Replaces != nil && !slices.Contains(h.claims, *d.Slots[0].Replaces) {
				h.engine.Withdraw(key)
				delete(h.waiting, key)
			}
		}
		for h.engine.Pending() {
			for _, outcome := range h.engine.Schedule(noon, 100) {
				h.accept(h.waiting[outcome.Key], outcome.Placed)
			}
		}
		for _, d := range h.waiting {
			h.checkWaits(d)
		}
	})
}

// checkWaits allows a demand to wait only if it does not fit, or the room is kept for an earlier one.
func (h *history) checkWaits(d *Demand) {
	hold := h.engine.hold
	behind := hold != nil && hold.turn.before(turnOf(d))
	if d.Request.rules.Gang && len(d.Slots) > 1 {
		if h.engine.Explain(*d, noon) == nil && !behind && d.Slots[0].Node == "" {
			h.Errorf("the gang %s waits, yet fits", d.Key)
		}
		return
	}
	alike := func(a, b Slot) bool { return a.Node == b.Node && a.Replaces == b.Replaces }
	for _, slot := range slices.CompactFunc(slices.Clone(d.Slots), alike) {
		for _, name := range h.fitting(d, slot) {
			if !behind || !hold.keeps(h.engine.nodes[name]) {
				h.Errorf("%s waits, yet fits on %s", d.Key, name)
			}
		}
	}
}

// A fleet this large is searched in two passes, split at a guess.
func TestAGroupGoesWhereItsTasksWouldGoOneByOne(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	e := newEngine(fleet(rng)[:600]...)
	for i := range 40 {
		d := demand(NewRequest("default", fmt.Sprint("w", i), fleetSpec(rng, i%4 == 0)), 20+rng.IntN(20))
		var singly []Claim
		e.Trial(func() {
			for _, slot := range d.Slots {
				singly = append(singly, e.Place(Demand{Request: d.Request, Slots: []Slot{slot}}, noon)...)
			}
		})
		equal(t, d.Key, nodesOf(e.Place(d, noon)), nodesOf(singly))
	}
}
