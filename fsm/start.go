package fsm

import (
	"fmt"
	"maps"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// starter makes one plan's starts for one workload.
type starter struct {
	*draft
	w *Workload
	// taken has the indexes that must not get another task, because of an exclusive one.
	taken map[int32]bool
	// owned has the indexes whose state a running task has yet to pass on.
	owned map[int32]bool
}

func (d *draft) applyStarts(w *Workload, starts []Start, decline func(start int, cause error)) {
	s := starter{d, w, d.ExclusiveIndexes(w), map[int32]bool{}}
	if w.Spec().Stateful() {
		for t := range d.tasks.of(w.key) {
			s.owned[t.Index] = s.owned[t.Index] || d.PassesState(t) && (!t.Quiesced() || t.Stop == "")
		}
	}
	var gang uint64
	if w.Spec().Placement.Gang {
		if err := s.admitsAll(starts); err != nil {
			for i := range starts {
				decline(i, err)
			}
			return
		}
		gang = d.revision + 1
	}
	if w.Holds = maps.Clone(w.Holds); w.Spec().Placement.Sticky {
		sticky := map[int32]string{}
		maps.Copy(sticky, w.Sticky)
		w.Sticky = sticky
	}
	for i, start := range starts {
		if err := s.admits(start, d.tasks.usage); err != nil {
			decline(i, err)
		} else {
			s.start(start, gang)
		}
	}
}

// ExclusiveIndexes has the indexes at which a new task of the workload would be a second copy of an exclusive one.
func (v *View) ExclusiveIndexes(w *Workload) map[int32]bool {
	taken := map[int32]bool{}
	for t := range v.tasks.of(w.key) {
		if t.MayRun() && (w.Spec().Exclusive || t.Template.Spec.Exclusive) {
			taken[t.Index] = true
		}
	}
	return taken
}

func (s starter) start(start Start, gang uint64) {
	w, n, now := s.w, s.Node(start.Node), s.command.Time
	t := &Task{
		ID: s.revision + 1, Template: w.Template, Node: n.key, Address: n.Facts.Address, Binding: start.Binding,
		Created: now, Changed: now, State: api.TaskState{Phase: api.PhasePending},
		Gang: gang, Index: start.Index, Generation: 1, PriorAttempts: start.PriorAttempts,
	}
	if s.owned[start.Index] || w.Cut != nil {
		t.Intake = api.IntakeHeld
	} else if w.Spec().Stateful() {
		s.takeOwnership(t)
	}
	if w.Spec().Placement.Sticky {
		w.Sticky[start.Index] = n.key
	}
	if w.Spec().Exclusive {
		s.taken[start.Index] = true
	}
	if delete(w.Holds, start.Index); len(w.Holds) == 0 {
		w.Holds = nil
	}
	s.setTask(nil, t)
}

// admitsAll checks a gang's starts together.
func (s starter) admitsAll(starts []Start) error {
	trial := map[string]*placement.Usage{}
	usageOf := func(node string) *placement.Usage {
		if trial[node] == nil {
			trial[node] = s.tasks.usage(node).Clone()
		}
		return trial[node]
	}
	for _, start := range starts {
		if err := s.admits(start, usageOf); err != nil {
			return err
		}
		usageOf(start.Node).Add(s.w.Template.Request, start.Binding)
	}
	return nil
}

// admits checks what may have changed since the plan was made, and must never be got wrong.
func (s starter) admits(start Start, usageOf func(node string) *placement.Usage) error {
	w, n := s.w, s.Node(start.Node)
	switch bound := w.Sticky[start.Index]; {
	case w.Deleting():
		return errStalePlan
	case s.taken[start.Index]:
		return fmt.Errorf("an exclusive task of index %d may still run", start.Index)
	case n == nil || n.Liveness != api.Alive || n.Spec.Unschedulable || s.NodeRevoked(n.key, n.ID):
		return fmt.Errorf("node %s takes no new work", start.Node)
	case n.Spec.Trust.Rank() < w.Spec().MinTrust().Rank():
		return fmt.Errorf("node %s is not trusted enough", start.Node)
	case bound != "" && bound != n.key:
		return fmt.Errorf("index %d is bound to node %s", start.Index, bound)
	}
	return n.room.Admits(usageOf(n.key), w.Template.Request, start.Binding)
}
