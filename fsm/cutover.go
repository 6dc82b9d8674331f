package fsm

import (
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/api"
)

// PassesState reports whether the task must quiesce before another takes its index.
func (v *View) PassesState(t *Task) bool {
	return t.Live() && t.Template.Spec.Stateful() && t.Intake != api.IntakeHeld && v.Node(t.Node).Liveness != api.Dead
}

// OwesCheckpoint reports whether the task passes state, and has yet to put the last of it.
func (v *View) OwesCheckpoint(t *Task) bool { return v.PassesState(t) && !t.Quiesced() }

// CommitQuiesces reports whether a Commit owns the intake of the workload's tasks, so that nothing else may change it.
func (v *View) CommitQuiesces(w *Workload) bool {
	c := v.NextCommit(w.Meta.Namespace)
	return c != nil && slices.Contains(c.Quiesced, w.key)
}

// quiesce asks the running tasks of a Commit's Cutover workloads for their checkpoints, and reports whether none is due.
func (d *draft) quiesce(c *Commit, targets []Target) (done bool) {
	var names []string
	for _, target := range targets {
		if !target.CutsOver() || target.Old == nil {
			continue
		}
		c.Quiesced, names = append(c.Quiesced, target.Old.key), append(names, target.Old.Meta.Name)
	}
	if done = d.prepareCut(c); !done {
		c.Message = fmt.Sprintf("waiting for the tasks of %s to answer quiesce on their job sockets", strings.Join(names[:min(len(names), 8)], ", "))
	}
	return done
}

// prepareCut quiesces every task of the Commit's Cutover workloads that can still put a checkpoint, and reports whether none can.
// One can turn up late: its node was dead, or an earlier Commit has only now released it.
func (d *draft) prepareCut(c *Commit) (done bool) {
	done = true
	for _, key := range c.Quiesced {
		for _, t := range slices.Collect(d.tasks.of(key)) {
			if d.OwesCheckpoint(t) {
				done = false
				d.setIntake(t, api.IntakeQuiesce)
			}
		}
	}
	return done
}

// reviewCut notes a change to whether a task can put a checkpoint, for completeCuts.
func (d *draft) reviewCut(t *Task) {
	if t.Template.Spec.Stateful() && !slices.Contains(d.cuts, t.Template.Namespace) {
		d.cuts = append(d.cuts, t.Template.Namespace)
	}
}

// completeCuts commits each Commit whose last checkpoint the current command has brought in.
func (d *draft) completeCuts() {
	for i := 0; i < len(d.cuts); i++ {
		if c := d.NextCommit(d.cuts[i]); c != nil && c.Phase() == api.CommitQuiescing {
			done := d.prepareCut(c)
			if d.saveWorkloads(); done {
				d.commit(c.copyWith(c.Base))
				d.saveWorkloads()
			}
		}
	}
	d.cuts = d.cuts[:0]
}

func (d *draft) resume(c *Commit) {
	for _, key := range c.Quiesced {
		for _, t := range slices.Collect(d.tasks.of(key)) {
			if t.Intake == api.IntakeQuiesce {
				d.setIntake(t, api.IntakeOpen)
			}
		}
	}
}

// cutOf names the workloads that would wait for one Release after these targets were committed, sorted.
// Those that an earlier Commit left waiting for one of them join it.
func (v *View) cutOf(targets []Target) (cut []string) {
	leaving := map[string]bool{}
	for _, t := range targets {
		name := t.Named().Workload
		if t.CutsOver() {
			if cut = append(cut, name); t.Old != nil {
				cut = append(cut, t.Old.Cut...)
			}
		} else if t.Template == nil || t.Template.Spec.Update.Strategy != api.Cutover {
			leaving[name] = true
		}
	}
	slices.Sort(cut)
	return slices.DeleteFunc(slices.Compact(cut), func(name string) bool { return leaving[name] })
}

// cutOver stops the old tasks of a Commit's Cutover workloads, and makes their new ones wait for one Release.
func (d *draft) cutOver(namespace string, cut []string) {
	for _, name := range cut {
		w := d.editWorkload(api.Key(namespace, name))
		if w == nil {
			continue
		}
		w.Cut = cut
		for _, t := range slices.Collect(d.tasks.of(w.key)) {
			if !w.Current(t) || t.Intake == api.IntakeQuiesce {
				d.applyStop(t, api.StopUpdated)
			}
		}
	}
}

// leaveCut lets the others be released without a workload that is deleted, or is no longer Cutover.
func (d *draft) leaveCut(w *Workload) {
	rest := without(w.Cut, w.Meta.Name)
	w.Cut = nil
	for _, name := range rest {
		if other := d.editWorkload(api.Key(w.Meta.Namespace, name)); other != nil {
			other.Cut = rest
		}
	}
}

// releaseIfRestored is the Release: once every workload of a cut has restored, all their tasks open in one append.
func (d *draft) releaseIfRestored(w *Workload) {
	restored := func(w *Workload) bool {
		return w == nil || w.Counts.Restored+w.Counts.UpdatedReady+w.Counts.Succeeded >= w.Desired()
	}
	if w.Cut == nil || !restored(w) {
		return
	}
	keys := make([]string, len(w.Cut))
	for i, name := range w.Cut {
		keys[i] = api.Key(w.Meta.Namespace, name)
		member := d.edited[keys[i]]
		if member == nil {
			member = d.Workload(keys[i])
		}
		if !restored(member) {
			return
		}
	}
	for _, key := range keys {
		if member := d.editWorkload(key); member != nil {
			member.Cut = nil
			for _, t := range slices.Collect(d.tasks.of(key)) {
				if t.Intake == api.IntakeHeld && member.Current(t) && t.Available() {
					d.setIntake(t, api.IntakeOpen)
				}
			}
		}
	}
}
