package placement

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"

	"berth.dev/berth/api"
)

// examples is how many nodes an explanation names for each constraint.
const examples = 3

// Explain says why some of a demand's slots fit nowhere. It returns nil if all would be placed now.
// The counts are for the first slot that is refused, with the slots before it placed.
func (e *Engine) Explain(d Demand, now time.Time) (s *api.Shortfall) {
	e.Trial(func() {
		j := e.judgeAtOnce(&d, now)
		f := j.fillEach(d.Slots, math.MaxInt)
		if len(f.placed) == len(d.Slots) {
			return
		}
		slot := d.Slots[len(f.placed)]
		if len(f.refused) > 0 {
			slot = f.refused[0]
		}
		s = j.shortfall(&slot)
		if s.Tasks = len(d.Slots) - len(f.placed); j.rules.Gang && len(f.placed) > 0 {
			s.Tasks = len(d.Slots)
			s.Note = join(fmt.Sprintf("a gang starts whole, and only %d of its %d tasks fit; the nodes are judged with those in place", len(f.placed), len(d.Slots)), s.Note)
		}
	})
	return s
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// miss is how a node fails a slot.
type miss struct {
	node     *node
	replaced *tenant
	failed   failures
	missing  float64
}

// lastingCauses are the constraints that no task's leaving would mend.
const lastingCauses = failNodeRevoked | failUnschedulable | failTrust | failWorkloadRevoked | failSelector | failPerformance

func (m *miss) distance() int {
	return bits.OnesCount16(uint16(m.failed)) + bits.OnesCount16(uint16(m.failed&lastingCauses))
}

func (j *judge) shortfall(slot *Slot) *api.Shortfall {
	s, rows := &api.Shortfall{}, j.index.byName
	if slot.Node != "" {
		n := j.nodes[slot.Node]
		if n == nil || !n.known {
			s.Note = fmt.Sprintf("index %d is tied to %s, which is not in the cluster", slot.Index, slot.Node)
			return s
		}
		rows, s.Note = []int{n.row}, fmt.Sprintf("index %d can run only on %s", slot.Index, slot.Node)
	}
	var (
		counts        [len(constraints)]api.FailedConstraint
		nearest       miss
		avoided, kept []string
	)
	oldNode, replaced := j.replaced(slot)
	for _, row := range rows {
		m := miss{node: j.index.nodes[row]}
		if !m.node.known {
			continue
		}
		if s.Nodes++; m.node == oldNode {
			m.replaced = replaced
		}
		switch m.failed = j.failures(m.node, m.replaced, current); {
		case m.failed != 0:
			m.count(&counts)
			if nearest.node == nil || m.distance() <= nearest.distance() {
				if m.missing = j.missing(m.node, 1); nearest.node == nil || m.distance() < nearest.distance() || m.missing < nearest.missing {
					nearest = m
				}
			}
		case j.avoid[m.node.name]:
			avoided = append(avoided, m.node.name)
		default:
			kept = append(kept, m.node.name)
		}
	}
	s.Constraints = slices.DeleteFunc(counts[:], func(c api.FailedConstraint) bool { return c.Nodes == 0 })
	if nearest.node != nil {
		s.NearestMiss = j.describeMiss(&nearest)
	}
	if len(avoided) > 0 && j.draining {
		s.Note = join(s.Note, some(avoided)+" would be cordoned")
	} else if len(avoided) > 0 {
		s.Note = join(s.Note, some(avoided)+" refused it lately")
	}
	if len(kept) > 0 && j.hold != nil {
		s.Note = join(s.Note, fmt.Sprintf("the room on %s is kept for %s, which is ahead in the queue", some(kept), j.hold.request.workload.name))
	}
	return s
}

func (m *miss) count(counts *[len(constraints)]api.FailedConstraint) {
	for rest := uint16(m.failed); rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros16(rest)
		c := &counts[i]
		if c.Nodes++; c.Nodes <= examples {
			c.Constraint, c.Examples = string(constraints[i]), append(c.Examples, m.node.name)
		}
	}
}

func (j *judge) describeMiss(m *miss) string {
	var parts []string
	for i, c := range constraints {
		if m.failed&(1<<i) != 0 {
			parts = append(parts, j.describeFailure(m, c))
		}
	}
	return m.node.name + " " + strings.Join(parts, ", and ")
}

// describeFailure completes a sentence that starts with the node's name.
func (j *judge) describeFailure(m *miss, c Constraint) string {
	n := m.node
	switch c {
	case NodeRevoked:
		return "is revoked"
	case Liveness:
		return fmt.Sprintf("is %s, needs to be %s", cmp.Or(n.liveness, api.Unknown), api.Alive)
	case Unschedulable:
		return "is cordoned"
	case FactsExpired:
		return "has facts that expired at " + n.factsExpireAt.UTC().Format(time.RFC3339)
	case Trust:
		return fmt.Sprintf("is %s, needs to be %s", cmp.Or(n.trust, "untrusted"), j.minTrust)
	case WorkloadRevoked:
		ref := j.revocable[slices.IndexFunc(j.revocable, func(ref api.RevocationSpec) bool { return j.revoked[ref] })]
		return fmt.Sprintf("may not run the revoked %s %s", ref.Type, ref.Value)
	case Selector:
		return fmt.Sprintf("does not match %q", j.selector.text)
	case CoResidency:
		label := j.clash(&n.all, m.replaced.alone())
		if slices.Contains(j.rules.Excludes, label) && n.all.labels[label] > 0 {
			return fmt.Sprintf("runs a task with the excluded label %q", label)
		}
		return fmt.Sprintf("runs a task that excludes the label %q", label)
	case MaxPerNode:
		return fmt.Sprintf("already has %d of its tasks, and maxPerNode is %d", j.own(n, m.replaced), j.rules.MaxPerNode)
	case GPU:
		return j.gpu.describeLack(n.gpus)
	case Ports:
		if p := j.takenPort(n, &n.all.Usage); n.room.portTaken(&n.all.Usage, p) {
			return fmt.Sprintf("has port %s taken", p)
		} else if p.number != 0 {
			return fmt.Sprintf("has port %s taken by another node at its address", p)
		}
		return "has no port left to pick"
	case Capabilities:
		if want := n.room.unmet(&n.all.Usage, j.Request); want != nil {
			return fmt.Sprintf("has %d of %s free, needs %d", n.room.available(&n.all.Usage, want), want, want.units())
		}
		return "has too few devices to meet all the requirements at once"
	case Performance:
		want := j.rules.Performance
		if value, measured := n.room.measured[want.Capability]; measured {
			return fmt.Sprintf("measures %s for %s, needs %s", decimal(value), want.Capability, decimal(want.Min))
		}
		return "has no measured " + want.Capability
	}
	d := slices.Index([]Constraint{cpu: CPU, memory: Memory, capacity: Capacity}, c)
	return lack(d, n.free(current)[d], j.amounts[d])
}

// Describe puts a shortfall in one line.
func Describe(s *api.Shortfall) string {
	if s == nil {
		return ""
	}
	if s.Nodes == 0 {
		return cmp.Or(s.Note, "there are no nodes")
	}
	var counts []string
	for _, c := range s.Constraints {
		counts = append(counts, fmt.Sprintf("%s on %d", c.Constraint, c.Nodes))
	}
	line := "no node takes it"
	if len(counts) > 0 {
		line = fmt.Sprintf("no node fits (%s of %s)", strings.Join(counts, ", "), count(s.Nodes, "node"))
	}
	return join(line, s.NearestMiss, s.Note)
}

// ExplainChoice says what speaks for a claim's node against the best other one, as the cluster stands now.
func (e *Engine) ExplainChoice(c Claim, now time.Time) api.Choice {
	choice := api.Choice{Index: c.Index, Node: c.Node}
	n := e.nodes[c.Node]
	if n == nil || !n.known {
		choice.Reasons = []string{"its node is no longer in the cluster"}
		return choice
	}
	e.Trial(func() {
		e.Remove(c)
		j := e.judge(&Demand{Request: c.Request, Avoid: []string{c.Node}}, now)
		j.yields = false
		s := search{ranker: j.ranker(), wanted: 1}
		if j.rules.Sticky {
			choice.Reasons = append(choice.Reasons, "its index is sticky, and bound to this node")
		}
		if failed := j.failures(n, nil, current); failed != 0 {
			choice.Reasons = append(choice.Reasons, "it fitted when it was placed, but now "+j.describeMiss(&miss{node: n, failed: failed}))
		}
		other := s.choose(&Slot{})
		switch {
		case j.perNode:
			choice.Reasons = append(choice.Reasons, "it runs on every node that suits it")
		case other == nil:
			choice.Reasons = append(choice.Reasons, "no other node fits")
		default:
			choice.RunnerUp = other.name
			choice.Reasons = append(choice.Reasons, s.compare(n, other)...)
		}
	})
	return choice
}

// compare lists what speaks for a against b, the weightiest first.
func (k *ranker) compare(a, b *node) (reasons []string) {
	say := func(holds bool, format string, args ...any) {
		if holds {
			reasons = append(reasons, fmt.Sprintf(format, args...))
		}
	}
	x, y := standing{a, k.domain(a.row).tasks, k.rank(a)}, standing{b, k.domain(b.row).tasks, k.rank(b)}
	if label := k.rules.SpreadBy; y.domainTasks >= unlabelled {
		say(x.domainTasks < unlabelled, "it has the label %s, which %s lacks", label, b.name)
	} else {
		say(x.domainTasks < y.domainTasks, "%s=%s has %d of the workload's other tasks, and %s=%s has %d",
			label, a.labels[label], x.domainTasks, label, b.labels[label], y.domainTasks)
	}
	say(k.preference(a) > k.preference(b), "it meets preferences of weight %d, against %d", k.preference(a), k.preference(b))
	say(k.gpu.count == 0 && x.key&acceleratorKey < y.key&acceleratorKey, "it leaves the GPUs of %s to work that needs them", b.name)
	say(k.spreads && k.own(a, nil) < k.own(b, nil), "it has %d of the workload's other tasks, against %d", k.own(a, nil), k.own(b, nil))
	say(x.performance < y.performance, "it measures %s, against %s", decimal(-x.performance), decimal(-y.performance))
	say(k.weighsStranding(&x.rank) && k.weighsStranding(&y.rank) && x.stranded < y.stranded, "it strands less GPU")
	if here, there := a.claimed(), b.claimed(); k.spreads {
		say(here < there, "it is emptier: %.0f%% claimed, against %.0f%%", 100*here, 100*there)
		say(a.all.tasks < b.all.tasks, "it runs %s, against %d", count(int(a.all.tasks), "other task"), b.all.tasks)
	} else {
		say(here > there, "it is fuller: %.0f%% claimed, against %.0f%%", 100*here, 100*there)
		say(a.all.tasks > b.all.tasks, "it runs %s, against %d", count(int(a.all.tasks), "other task"), b.all.tasks)
	}
	say(a.load < b.load, "its load is %.2f, against %.2f", a.load, b.load)
	if y.beats(&x) {
		say(true, "%s would be chosen now, but a running task is not moved for a better score", b.name)
	}
	say(len(reasons) == 0, "it ties with %s, and comes first by name", b.name)
	return reasons
}
