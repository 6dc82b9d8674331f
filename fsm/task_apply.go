package fsm

import "berth.dev/berth/api"

// Report is a node's word on one of its tasks.
type Report struct {
	Node  string        `msgpack:"n"`
	Task  uint64        `msgpack:"t"`
	State api.TaskState `msgpack:"s"`
}

// Takes reports whether a node's report would change the task. One that is stale or breaks an invariant does not.
func (t *Task) Takes(s *api.TaskState) bool {
	was := &t.State
	if was.Finished || s.Generation != t.Generation || was.Equal(*s) || s.Validate() != nil {
		return false
	}
	if s.Finished {
		return true // the end of a task is never stale, whichever attempt its node remembers
	}
	resumes := s.Phase == api.PhaseRunning && was.Phase != api.PhaseRunning && was.Phase != api.PhasePending
	return s.Attempt > was.Attempt || s.Attempt == was.Attempt && !resumes
}

func (d *draft) applyReports(reports []Report) {
	for i := range reports {
		r := &reports[i]
		if t := d.TaskOn(r.Node, r.Task); t != nil && t.Takes(&r.State) {
			d.setState(t, r.State)
		}
	}
}

func (d *draft) setState(t *Task, state api.TaskState) {
	next := *t
	next.State, next.Changed = state, d.command.Time
	next.sharePhase()
	next.State.Quiesced = state.Quiesced || t.Quiesced() // only a resume takes it back
	d.setTask(t, &next)
	if state.Finished || state.Quiesced {
		d.reviewCut(t)
	}
	d.dropIfUnwanted(&next)
}

// dropIfUnwanted removes a task that is surely gone, and that nothing can refer to.
func (d *draft) dropIfUnwanted(t *Task) {
	if !t.MayRun() && (t.Stop == api.StopDeleted || d.editWorkload(t.Template.Key) == nil) {
		d.setTask(t, nil)
	}
}

// setIntake releases, quiesces or resumes a task.
func (d *draft) setIntake(t *Task, intake api.Intake) {
	if !t.Live() || t.Stop != "" || t.Intake == intake {
		return
	}
	next := *t
	next.Intake, next.State.Quiesced, next.Changed = intake, false, d.command.Time
	next.Generation++
	d.setTask(t, &next)
	if t.Intake == api.IntakeHeld {
		d.takeOwnership(t)
		d.reviewCut(t)
	}
}

// stopTask asks a live task's node to end it.
func (d *draft) stopTask(t *Task, reason api.StopReason, grace *int64) *Task {
	next := *t
	next.Stop, next.GraceSeconds, next.Changed = reason, grace, d.command.Time
	next.Generation++
	d.setTask(t, &next)
	return &next
}

// abandonTask ends a live task in the state alone, because its node cannot answer for it.
func (d *draft) abandonTask(t *Task, reason api.StopReason, cause string) {
	if t.Stop == "" {
		t = d.stopTask(t, reason, nil)
	}
	if t.Template.Spec.Exclusive {
		fenced := *t
		fenced.Fenced = true
		d.setTask(t, &fenced)
		t = &fenced
	}
	d.setState(t, api.TaskState{
		Generation: t.Generation, Attempt: t.State.Attempt, Phase: api.PhaseCanceled, Finished: true,
		Outcome: &api.Outcome{Error: "node " + t.Node + " " + cause},
	})
}

func (d *draft) deleteTask(t *Task, grace *int64) {
	switch {
	case !t.MayRun():
		d.setTask(t, nil)
	case !t.Live():
	case t.Stop != api.StopDeleted || grace != nil:
		d.stopTask(t, api.StopDeleted, grace)
	}
}

// setTask is the one way that a task is added (old is nil), changed, or removed (next is nil).
func (d *draft) setTask(old, next *Task) {
	var before, after Record
	t := old
	if old != nil {
		before = old
	}
	if next != nil {
		after, t = next, next
	}
	revision := d.record(api.KindTask, before, after)
	if w := d.editWorkload(t.Template.Key); w != nil {
		if old != nil {
			w.count(old, -1)
		}
		if next != nil {
			w.count(next, 1)
		}
	}
	if next != nil {
		next.Revision = revision
	}
	d.indexTask(old, next)
}

// indexTask keeps up the table of tasks, and the counts of live ones.
func (d *draft) indexTask(old, next *Task) {
	d.tasks.change(old, next)
	if old != nil && old.Live() {
		d.countLive(old, -1)
	}
	if next != nil && next.Live() {
		d.countLive(next, 1)
	}
}
