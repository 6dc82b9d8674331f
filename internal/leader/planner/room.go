package planner

import (
	"fmt"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// Each explanation looks at every node, so they are spaced out, and new work never waits behind many.
const (
	explainEvery     = 5 * time.Second
	explainsPerRound = 32
)

// makeRoom stops old tasks ahead of their replacements, where the strategy or the lack of room demands it.
// None of the decision's slots fits. No task stops unless its replacement then would, or a drain is forced.
func (p *Planner) makeRoom(d *decision) {
	if len(d.swaps) == 0 {
		return
	}
	if d.workload.Spec().Placement.Gang {
		p.moveGang(d)
		return
	}
	swaps := slices.Clone(d.swaps)
	slices.SortStableFunc(swaps, func(a, b swap) int { return cost(a.old) - cost(b.old) })
	budget := int(d.budget)
	p.engine.Trial(func() {
		for _, s := range d.promised {
			p.trySwaps(d, s)
		}
		for _, s := range swaps {
			if p.stopFirst(d, s, budget) {
				budget -= cost(s.old)
			}
		}
	})
}

// cost is what stopping a task takes from minAvailable.
func cost(t *fsm.Task) int {
	if t.Serving() {
		return 1
	}
	return 0
}

func (p *Planner) stopFirst(d *decision, s swap, budget int) bool {
	spec := d.workload.Spec()
	drain := p.drains[s.old.Node]
	// A sticky task is stopped by a drain and goes nowhere.
	parks := drain != nil && spec.Placement.Sticky
	forced, affordable := drain != nil && drain.force, cost(s.old) <= max(0, budget)
	switch {
	case forced && (!s.first || parks):
	case s.reason == api.StopNodeLost, !s.first && d.surging:
		return false // stopping it frees no room, or the pair in flight soon will
	case forced && !p.trySwaps(d, s):
	case !affordable:
		if s.first {
			d.wait("MinAvailable", minAvailableMessage(d.workload))
		}
		return false
	case !forced && !parks && !p.trySwaps(d, s) && !p.makesWay(d, s):
		p.cramped[d.key] = struct{}{}
		p.explain(d, []placement.Slot{s.slot})
		return false
	}
	p.stopOnceQuiet(d, s.old, s.reason)
	if cost(s.old) > 0 && !parks && d.workload.Counts.Ready <= 1 && spec.Mode != api.ModeBatch {
		d.wait(stoppingFirst, gapMessage)
	}
	return true
}

// trySwaps puts new claims in place of the old, inside a trial, and reports whether all fit.
func (p *Planner) trySwaps(d *decision, swaps ...swap) bool {
	slots := make([]placement.Slot, len(swaps))
	for i, s := range swaps {
		if s.old != nil {
			p.engine.Remove(s.old.Claim())
		}
		slots[i], slots[i].Replaces = s.slot, nil
	}
	if len(p.place(d, slots)) == len(slots) {
		return true
	}
	for _, s := range swaps {
		if s.old != nil {
			p.engine.Add(s.old.Claim())
		}
	}
	return false
}

// explain records why some slots fit nowhere.
func (p *Planner) explain(d *decision, slots []placement.Slot) {
	if d.verdict.Waiting != "" {
		return
	}
	if d.refusal != "" {
		d.wait("Refused", d.refusal)
		return
	}
	if d.shortfall == "" || p.now.Sub(d.explainedAt) >= explainEvery {
		d.shortfall, d.explainedAt = placement.Describe(p.engine.Explain(p.demand(d, slots), p.now)), p.now
		p.explained++
	}
	if d.shortfall != "" {
		d.wait(noRoom, d.shortfall)
	}
}

const noRoom = "NoRoom"

// setVerdict stores what holds the workload up, if that is news.
func (p *Planner) setVerdict(d *decision) {
	// While an old task is on its way out, the lack of its room is no news.
	if d.placed < len(d.slots) && len(d.stops)+len(d.promised) == 0 && !d.quiescing && !d.surging {
		p.explain(d, d.slots)
	}
	w := p.view.Workload(d.key)
	if w == nil || w.Template != d.workload.Template {
		return
	}
	if w.Verdict == nil && (d.verdict != fsm.Verdict{} || w.Spec().Mode == api.ModePerNode) || w.Verdict != nil && *w.Verdict != d.verdict {
		d.newVerdict = new(d.verdict)
	}
}

func minAvailableMessage(w *fsm.Workload) string {
	desired := w.Desired()
	return fmt.Sprintf("the next task must stop before it is replaced, and minAvailable keeps %d of %d ready", w.Spec().MinAvailable(desired), desired)
}
