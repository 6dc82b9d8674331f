package fsm

import (
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// Plan is one round of the leader's decisions. Apply checks each again, so a stale one does no harm.
type Plan struct {
	Workloads []WorkloadPlan  `msgpack:"workloads,omitempty"`
	Drains    []DrainProgress `msgpack:"drains,omitempty"`
	Decisions []Decision      `msgpack:"decisions,omitempty"`
}

// WorkloadPlan is what to do about one workload's tasks.
type WorkloadPlan struct {
	Key string `msgpack:"key"`
	// UID and Generation name the spec that was planned for. They are zero for tasks that have no workload.
	UID        types.UID `msgpack:"uid"`
	Generation int64     `msgpack:"generation"`
	// Run, if its Due is new, begins a scheduled run.
	Run    *Run    `msgpack:"run,omitempty"`
	Stops  []Stop  `msgpack:"stops,omitempty"`
	Starts []Start `msgpack:"starts,omitempty"`
	// Forget lists finished tasks to drop.
	Forget  []uint64 `msgpack:"forget,omitempty"`
	Verdict *Verdict `msgpack:"verdict,omitempty"`
}

// Start assigns an index to a node.
type Start struct {
	Index         int32        `msgpack:"i"`
	Node          string       `msgpack:"n"`
	Binding       *api.Binding `msgpack:"b"`
	PriorAttempts uint32       `msgpack:"p"`
}

// Stop ends a task. One on a dead node finishes at once.
type Stop struct {
	Task   uint64         `msgpack:"t"`
	Reason api.StopReason `msgpack:"r"`
}

// DrainProgress updates the drain that State.Revision names.
type DrainProgress struct {
	Node  string     `msgpack:"node"`
	State DrainState `msgpack:"state"`
}

// Declined is a Start that Apply did not make, by its position in the Plan.
type Declined struct {
	Workload, Start int
	Cause           error
}

var errStalePlan = errors.New("the workload changed after the plan was made")

func (d *draft) applyPlan(p *Plan) (declined []Declined) {
	for i := range p.Workloads {
		d.applyWorkloadPlan(&p.Workloads[i], func(start int, cause error) {
			declined = append(declined, Declined{i, start, cause})
		})
	}
	for _, progress := range p.Drains {
		if old := d.Node(progress.Node); old != nil && old.Draining() && old.Drain.Revision == progress.State.Revision {
			n := old.copyWith(old.Base)
			n.Drain = &progress.State
			d.save(n)
		}
	}
	for _, decision := range p.Decisions {
		d.saveWorkloads() // a Commit is planned against saved workloads
		d.decide(decision)
	}
	return declined
}

func (d *draft) applyWorkloadPlan(p *WorkloadPlan, decline func(start int, cause error)) {
	w := d.editWorkload(p.Key)
	if w == nil && p.UID != "" || w != nil && (w.Meta.UID != p.UID || w.Meta.Generation != p.Generation) {
		for i := range p.Starts {
			decline(i, errStalePlan)
		}
		return
	}
	for _, id := range p.Forget {
		if t := d.byWorkload.get(p.Key, id); t != nil && !t.Live() {
			d.setTask(t, nil)
		}
	}
	for _, stop := range p.Stops {
		d.applyStop(d.byWorkload.get(p.Key, stop.Task), stop.Reason)
	}
	if w == nil {
		return
	}
	if p.Verdict != nil {
		w.Verdict, w.VerdictAt = p.Verdict, d.command.Time
	}
	if p.Run != nil {
		begins := p.Run.Due != w.Run.Due
		if w.Run = *p.Run; begins {
			w.Since, w.ChangedAt = d.revision, d.command.Time
			d.recount(w)
		}
	}
	if len(p.Starts) > 0 {
		d.applyStarts(w, p.Starts, decline)
	}
}

func (d *draft) applyStop(t *Task, reason api.StopReason) {
	switch {
	case t == nil || !t.Live():
	case d.Node(t.Node).Liveness == api.Dead:
		d.abandonTask(t, reason, "was lost")
	case t.Stop == "" && reason != api.StopNodeLost: // a node that is back keeps its tasks
		d.stopTask(t, reason, nil)
	}
}

func (d *draft) applyStarts(w *Workload, starts []Start, decline func(start int, cause error)) {
	var gang uint64
	if w.Spec().Placement.Gang {
		if err := d.admitsAll(w, starts); err != nil {
			for i := range starts {
				decline(i, err)
			}
			return
		}
		gang = d.revision + 1
	}
	if w.Spec().Placement.Sticky {
		sticky := map[int32]string{}
		maps.Copy(sticky, w.Sticky)
		w.Sticky = sticky
	}
	for i, start := range starts {
		n := d.Node(start.Node)
		if err := d.admits(w, n, d.editUsageOf(n), start); err != nil {
			decline(i, err)
			continue
		}
		if w.Spec().Placement.Sticky {
			w.Sticky[start.Index] = n.key
		}
		d.setTask(nil, &Task{
			ID: d.revision + 1, Template: w.Template, Node: n.key, Address: n.Facts.Address, Binding: start.Binding,
			Created: d.command.Time, Changed: d.command.Time, State: api.TaskState{Phase: api.PhasePending},
			Gang: gang, Index: start.Index, Generation: 1, PriorAttempts: start.PriorAttempts,
		})
	}
}

func (d *draft) editUsageOf(n *Node) *placement.Usage {
	if n == nil {
		return nil
	}
	return d.editUsage(n.key)
}

// admitsAll checks a gang's starts together.
func (d *draft) admitsAll(w *Workload, starts []Start) error {
	trial := map[string]*placement.Usage{}
	for _, start := range starts {
		n := d.Node(start.Node)
		if n != nil && trial[n.key] == nil {
			trial[n.key] = d.editUsage(n.key).Clone()
		}
		if err := d.admits(w, n, trial[start.Node], start); err != nil {
			return err
		}
		trial[n.key].Add(w.Template.Request, start.Binding)
	}
	return nil
}

// admits checks what may have changed since the plan was made, and must never be got wrong.
func (d *draft) admits(w *Workload, n *Node, usage *placement.Usage, start Start) error {
	switch bound := w.Sticky[start.Index]; {
	case w.Deleting():
		return errStalePlan
	case n == nil || n.Liveness != api.Alive || n.Spec.Unschedulable || d.NodeRevoked(n.key, n.ID):
		return fmt.Errorf("node %s takes no new work", start.Node)
	case n.Spec.Trust.Rank() < w.Spec().MinTrust().Rank():
		return fmt.Errorf("node %s is not trusted enough", start.Node)
	case bound != "" && bound != n.key:
		return fmt.Errorf("index %d is bound to node %s", start.Index, bound)
	}
	return n.room.Admits(usage, w.Template.Request, start.Binding)
}
