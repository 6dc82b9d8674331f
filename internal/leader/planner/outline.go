package planner

import (
	"cmp"
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// outline is what a change that has yet to begin would do to one workload's tasks.
type outline struct {
	*decision
	moves []*move
	// queued has the Batch indexes that would wait their turn, and ending the tasks that would stop at once.
	queued []*move
	ending []*fsm.Task
	// shortfall says why some of the moves fit nowhere.
	shortfall *api.Shortfall
}

// move is one new task. Its old one may be nil.
type move struct {
	swap
	// to is nil while it has no room. stopsFirst is set if the old task would be gone before it starts.
	to         *placement.Claim
	stopsFirst bool
}

func (s *seat) move(spec *api.WorkloadSpec, old *fsm.Task) *move {
	first := s.neverBoth(spec) || spec.Placement.Gang || s.reason != api.StopDrained && spec.MaxSurge(1) == 0
	return &move{swap: swap{old, s.reason, s.slot(), first}}
}

// goesBack reports whether a change from one spec to the next keeps the seat's earlier task, and so stops its later one at once.
func (s *seat) goesBack(from, to *fsm.Workload) bool {
	return from != nil && s.keeper != nil && s.leaving != nil && from.Current(s.leaving) && !to.Current(s.leaving) && s.keeperSuffices()
}

// outlineTarget works out a Commit's moves for one workload. A Batch workload has some only if it is a prerequisite.
func (p *Planner) outlineTarget(target fsm.Target, prerequisite bool) *outline {
	o := &outline{decision: &decision{key: target.Named().Key, workload: p.view.Outcome(target, p.now)}}
	tasks := slices.DeleteFunc(p.tasksOf(o.key), func(t *fsm.Task) bool { return t.Fenced })
	accounted := map[*fsm.Task]bool{}
	if w := o.workload; w != nil {
		spec, seats := w.Spec(), p.seats(o.decision, tasks)
		// A task that is leaving for some other reason is no concern of this change.
		stays := func(s seat) bool {
			return s.keeper != nil || s.settled != nil || s.leaving != nil && w.Current(s.leaving) && s.reason != api.StopMisplaced
		}
		whole := spec.Placement.Gang && slices.ContainsFunc(seats, func(s seat) bool { return !stays(s) })
		for _, s := range seats {
			if spec.Schedule != nil || stays(s) && !whole {
				accounted[s.keeper], accounted[s.leaving] = true, !s.goesBack(target.Old, w)
				continue
			}
			m := s.move(spec, cmp.Or(s.keeper, s.old()))
			if accounted[m.old] = true; spec.Mode == api.ModeBatch && !prerequisite {
				o.queued = append(o.queued, m)
			} else {
				o.moves = append(o.moves, m)
			}
		}
	}
	o.ending = slices.DeleteFunc(tasks, func(t *fsm.Task) bool { return !t.Live() || accounted[t] })
	return o
}

// plotCommit finds room for every move, and returns the outline that it could not.
// It keeps old tasks running beside new ones if it can, and otherwise packs as if all had gone.
func (p *Planner) plotCommit(outlines []*outline) (failed *outline) {
	if failed = p.plot(outlines, p.plotBeside); failed == nil {
		return nil
	}
	order := slices.Clone(outlines)
	for range 3 {
		if failed = p.plot(order, p.plotAfter); failed == nil || failed == order[0] {
			break
		}
		// Work that can go in fewer places should choose first.
		order = slices.Insert(slices.DeleteFunc(order, func(o *outline) bool { return o == failed }), 0, failed)
	}
	return failed
}

// plot runs one way of finding room in a trial, and explains the first outline that it leaves short.
func (p *Planner) plot(outlines []*outline, way func([]*outline)) (failed *outline) {
	p.engine.Trial(func() {
		for _, o := range outlines {
			p.vacate(o)
		}
		way(outlines)
		for _, o := range outlines {
			if left := o.unplaced(nil); len(left) > 0 {
				failed = o
				p.explainMoves(o, left)
				return
			}
		}
	})
	return failed
}

// vacate starts an outline afresh, and frees the room that it gives up at once.
func (p *Planner) vacate(o *outline) {
	for _, m := range o.moves {
		m.to, m.stopsFirst = nil, false
	}
	for _, t := range o.ending {
		p.engine.Remove(t.Claim())
	}
	p.removeOld(o.queued, true)
	if w := p.view.Workload(o.key); w != nil && w != o.workload {
		for index := range w.Holds {
			if claim, held := p.heldFor(w, index); held {
				p.engine.Remove(claim)
			}
		}
	}
}

func (p *Planner) plotBeside(outlines []*outline) {
	for _, o := range outlines {
		if !o.gang() {
			p.placeMoves(o, o.unplaced(func(m *move) bool { return m.old == nil }), false)
		}
	}
	for _, o := range outlines {
		// Each wave takes the room that the last one's old tasks have freed.
		left := o.unplaced(func(m *move) bool { return m.old != nil && !m.first })
		for size := len(left); size > 0 && len(left) > 0; {
			placed := p.placeMoves(o, left[:min(size, len(left))], false)
			p.removeOld(placed, false)
			size, left = len(placed), slices.DeleteFunc(left, func(m *move) bool { return m.to != nil })
		}
	}
	p.plotAfter(outlines)
}

// plotAfter places the moves that are left with their old tasks gone, each where its old one was if it can.
func (p *Planner) plotAfter(outlines []*outline) {
	for _, o := range outlines {
		p.removeOld(o.unplaced(nil), true)
	}
	for _, o := range outlines {
		if staying := o.unplaced(func(m *move) bool { return m.old != nil }); !o.gang() || len(staying) == len(o.moves) {
			p.placeMoves(o, staying, true)
		}
	}
	for _, o := range outlines {
		p.placeMoves(o, o.unplaced(nil), false)
	}
}

func (o *outline) gang() bool { return o.workload != nil && o.workload.Spec().Placement.Gang }

func (o *outline) unplaced(filter func(*move) bool) (moves []*move) {
	for _, m := range o.moves {
		if m.to == nil && (filter == nil || filter(m)) {
			moves = append(moves, m)
		}
	}
	return moves
}

func (p *Planner) removeOld(moves []*move, first bool) {
	for _, m := range moves {
		if m.old != nil {
			p.engine.Remove(m.old.Claim())
			m.stopsFirst = first
		}
	}
}

func slotsOf(moves []*move, inPlace bool) []placement.Slot {
	slots := make([]placement.Slot, len(moves))
	for i, m := range moves {
		if slots[i] = m.slot; m.stopsFirst {
			slots[i].Replaces = nil
		}
		if inPlace {
			slots[i].Node = cmp.Or(m.slot.Node, m.old.Node)
		}
	}
	return slots
}

func (p *Planner) placeMoves(o *outline, moves []*move, inPlace bool) (placed []*move) {
	if len(moves) == 0 {
		return nil
	}
	byIndex := make(map[int32]*move, len(moves))
	for _, m := range moves {
		byIndex[m.slot.Index] = m
	}
	for _, claim := range p.engine.Place(p.demand(o.decision, slotsOf(moves, inPlace)), p.now) {
		m := byIndex[claim.Index]
		m.to, placed = &claim, append(placed, m)
	}
	return placed
}

func (p *Planner) explainMoves(o *outline, moves []*move) {
	o.shortfall = p.engine.Explain(p.demand(o.decision, slotsOf(moves, false)), p.now)
}
