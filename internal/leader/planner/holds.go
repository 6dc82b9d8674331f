package planner

import (
	"cmp"
	"maps"
	"slices"

	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// heldIndex is added to a hold's index in the engine, which would otherwise take the hold for its task.
const heldIndex = 1 << 24

// holds is the room that Commits keep, by node. It is claimed in the engine, so that other work passes it over.
type holds map[string]map[holdID]placement.Claim

type holdID struct {
	workload string
	index    int32
	// admitted is set until the Commit is committed, when the workload takes the hold over.
	admitted bool
}

func (p *Planner) addHold(id holdID, hold fsm.Hold, request *placement.Request) {
	claim := placement.Claim{Node: hold.Node, Request: request, Index: heldIndex + hold.Index, Binding: hold.Binding}
	if p.holds[hold.Node] == nil {
		p.holds[hold.Node] = map[holdID]placement.Claim{}
	}
	p.holds[hold.Node][id] = claim
	p.engine.Add(claim)
}

// heldFor returns the claim that keeps room for one index of a workload, if it has one.
func (p *Planner) heldFor(w *fsm.Workload, index int32) (claim placement.Claim, held bool) {
	claim, held = p.holds[w.Holds[index].Node][holdID{workload: w.Key(), index: index}]
	return claim, held
}

// dropHold reports whether that freed room. It does not when a task has claimed the hold.
func (p *Planner) dropHold(id holdID, node string) (freed bool) {
	freed = p.engine.Remove(p.holds[node][id])
	if delete(p.holds[node], id); len(p.holds[node]) == 0 {
		delete(p.holds, node)
	}
	return freed
}

// observeHolds keeps the engine in step with a workload's holds. Either side may be nil.
func (p *Planner) observeHolds(old, w *fsm.Workload) {
	var before, after map[int32]fsm.Hold
	if old != nil {
		before = old.Holds
	}
	if w != nil {
		after = w.Holds
	}
	sameSpec := old != nil && w != nil && old.Template == w.Template
	if sameSpec && len(before) == len(after) {
		return
	}
	freed := false
	for index, hold := range before {
		if _, kept := after[index]; !kept || !sameSpec {
			freed = p.dropHold(holdID{workload: old.Key(), index: index}, hold.Node) || freed
		}
	}
	if freed {
		p.touchAll(p.cramped)
	}
	if !sameSpec {
		for _, index := range slices.Sorted(maps.Keys(after)) {
			p.addHold(holdID{workload: w.Key(), index: index}, after[index], w.Template.Request)
		}
	}
}

// restoreHold puts back the hold of a start that Apply declined.
func (p *Planner) restoreHold(key string, index int32) {
	if w := p.view.Workload(key); w != nil {
		if claim, held := p.heldFor(w, index); held {
			p.engine.Remove(claim)
			p.engine.Add(claim)
		}
	}
}

// lift takes some of a node's holds out of the engine, and returns them.
func (p *Planner) lift(node string, which func(holdID) bool) (lifted []placement.Claim) {
	for id, claim := range p.holds[node] {
		if which(id) && p.engine.Remove(claim) {
			lifted = append(lifted, claim)
		}
	}
	return lifted
}

func (p *Planner) addAll(claims []placement.Claim) {
	for _, claim := range claims {
		p.engine.Add(claim)
	}
}

// violation is the first rule that a task breaks. Holds, which have no process, break none.
func (p *Planner) violation(claim placement.Claim) placement.Constraint {
	violation := p.engine.Violation(claim)
	if violation != "" && p.holds[claim.Node] != nil {
		p.engine.Trial(func() {
			p.lift(claim.Node, func(holdID) bool { return true })
			violation = p.engine.Violation(claim)
		})
	}
	return violation
}

// claimHolds places those of a decision's slots that a Commit holds room for, ahead of the queue.
func (p *Planner) claimHolds(d *decision) []placement.Claim {
	if len(d.slots) == 0 || len(d.workload.Holds) == 0 {
		return nil
	}
	gang := d.workload.Spec().Placement.Gang
	var held []placement.Slot
	for _, slot := range d.slots {
		if _, found := d.workload.Holds[slot.Index]; gang || found && len(held) < roundSize {
			held = append(held, slot)
		}
	}
	claims := p.place(d, held)
	if len(claims) == 0 && !gang {
		claims = p.borrowHolds(d, d.slots[:min(len(d.slots), roundSize)])
	}
	if len(claims) < len(d.slots) {
		p.cramped[d.key] = struct{}{} // the engine sees the hold as taken, so it will not say when the room is free
	}
	return claims
}

// borrowHolds places slots in the room that is held for indexes whose old tasks minAvailable keeps from stopping.
// A slot may have no other room, and then each would wait for the other.
func (p *Planner) borrowHolds(d *decision, slots []placement.Slot) []placement.Claim {
	if d.budget > 0 || d.surging || len(d.promised) > 0 {
		return nil
	}
	var lifted []placement.Claim
	for _, s := range d.swaps {
		claim, held := p.heldFor(d.workload, s.slot.Index)
		if held && s.first && p.engine.Remove(claim) {
			lifted = append(lifted, claim)
		}
	}
	if len(lifted) == 0 {
		return nil
	}
	defer p.addAll(lifted)
	return p.place(d, slots)
}

// place fills slots at once, each in the room that is held for it if that is free by now, and otherwise anywhere.
func (p *Planner) place(d *decision, slots []placement.Slot) (claims []placement.Claim) {
	own := map[int32]placement.Claim{}
	var pinned []placement.Slot
	for _, slot := range slots {
		if claim, held := p.heldFor(d.workload, slot.Index); held {
			if p.engine.Remove(claim) {
				own[slot.Index] = claim
			}
			slot.Node = cmp.Or(slot.Node, claim.Node)
			pinned = append(pinned, slot)
		}
	}
	placed := map[int32]bool{}
	isPlaced := func(s placement.Slot) bool { return placed[s.Index] }
	try := func(slots []placement.Slot) []placement.Slot {
		if len(slots) == 0 {
			return nil
		}
		for _, claim := range p.engine.Place(p.demand(d, slots), p.now) {
			claims, placed[claim.Index] = append(claims, claim), true
			delete(own, claim.Index)
		}
		return slices.DeleteFunc(slots, isPlaced)
	}
	if len(pinned) == len(slots) || !d.workload.Spec().Placement.Gang {
		// A hold can lie over an old task that has yet to stop, so the node's other holds may count some room twice.
		var others []placement.Claim
		pinned = try(pinned)
		for _, slot := range pinned {
			others = append(others, p.lift(slot.Node, func(id holdID) bool { return !id.admitted })...)
		}
		if len(others) > 0 {
			try(pinned)
			p.addAll(others)
		}
	}
	try(slices.DeleteFunc(slices.Clone(slots), isPlaced))
	p.addAll(slices.Collect(maps.Values(own)))
	return claims
}

// makesWay reports whether an old task should stop although its replacement does not fit yet:
// a Commit gave its room to another task, and the replacement's own room is free once the outdated tasks there have gone.
func (p *Planner) makesWay(d *decision, s swap) (fits bool) {
	hold, found := d.workload.Holds[s.slot.Index]
	if !found {
		return false
	}
	p.engine.Trial(func() {
		waiting := p.lift(s.old.Node, func(id holdID) bool { return !id.admitted && id != holdID{workload: d.key, index: s.slot.Index} })
		if len(waiting) == 0 {
			return
		}
		for t := range p.view.TasksOn(hold.Node) {
			if w := p.view.Workload(t.Template.Key); t.Live() && (t.Stop != "" || w != nil && w.Holds[t.Index].Node != "") {
				p.engine.Remove(t.Claim())
			}
		}
		fits = p.trySwaps(d, s)
	})
	return fits
}
