package fsm

import (
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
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
	// Quiesce and Open list tasks whose intake changes. Opening is a release or a resume.
	Quiesce []uint64 `msgpack:"quiesce,omitempty"`
	Open    []uint64 `msgpack:"open,omitempty"`
	// Unfence lists fenced tasks whose leases have lapsed.
	Unfence []uint64 `msgpack:"unfence,omitempty"`
	// DropHolds gives up the room that a Commit holds for starts that turned out not to be needed.
	DropHolds bool `msgpack:"dropHolds,omitempty"`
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
	// Quiesced makes it void if the task has resumed since, and so has state that it has not put.
	Quiesced bool `msgpack:"q,omitempty"`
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
		if t := d.tasks.getOf(p.Key, id); t != nil && !t.MayRun() {
			d.setTask(t, nil)
		}
	}
	for _, id := range p.Unfence {
		if t := d.tasks.getOf(p.Key, id); t != nil && t.Fenced {
			next := *t
			next.Fenced = false
			d.setTask(t, &next)
			d.dropIfUnwanted(&next)
		}
	}
	for _, stop := range p.Stops {
		if t := d.tasks.getOf(p.Key, stop.Task); t != nil && (t.Quiesced() || !stop.Quiesced) {
			d.applyStop(t, stop.Reason)
		}
	}
	if w == nil {
		return
	}
	if len(p.Quiesce)+len(p.Open) > 0 && !d.CommitQuiesces(w) {
		d.applyIntakes(p)
	}
	if p.DropHolds {
		w.Holds = nil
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

func (d *draft) applyIntakes(p *WorkloadPlan) {
	for _, id := range p.Quiesce {
		if t := d.tasks.getOf(p.Key, id); t != nil && t.Intake == api.IntakeOpen {
			d.setIntake(t, api.IntakeQuiesce)
		}
	}
	working := map[int32]bool{}
	for t := range d.tasks.of(p.Key) {
		working[t.Index] = working[t.Index] || d.OwesCheckpoint(t)
	}
	for _, id := range p.Open {
		if t := d.tasks.getOf(p.Key, id); t != nil && (t.Intake != api.IntakeHeld || !working[t.Index]) {
			d.setIntake(t, api.IntakeOpen)
		}
	}
}

func (d *draft) applyStop(t *Task, reason api.StopReason) {
	switch {
	case !t.Live():
	case d.Node(t.Node).Liveness == api.Dead:
		d.abandonTask(t, reason, "was lost")
	case t.Stop == "" && reason != api.StopNodeLost: // a node that is back keeps its tasks
		d.stopTask(t, reason, nil)
	}
}
