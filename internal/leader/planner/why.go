package planner

import (
	"fmt"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// maxChoices bounds the placed tasks that a workload's explanation covers.
const maxChoices = 5

// Why explains a workload, or one of its tasks if that is not nil. It changes nothing.
func (p *Planner) Why(key string, task *fsm.Task, now time.Time) *api.Explanation {
	p.now = now
	if task != nil {
		return p.whyTask(task)
	}
	d := p.decide(key)
	w := d.workload
	if w == nil {
		return nil
	}
	out := &api.Explanation{Workload: w.Meta.Name}
	if len(d.slots) > 0 {
		out.Waiting = p.engine.Explain(p.demand(d, d.slots), now)
	}
	for t := range p.view.TasksOf(w.Meta.Namespace, w.Meta.Name) {
		if t.Live() && t.Stop == "" && len(out.Placed) < maxChoices {
			out.Placed = append(out.Placed, p.choice(t))
		}
	}
	slices.SortStableFunc(out.Placed, func(a, b api.Choice) int { return int(a.Index - b.Index) })
	out.Summary = summary(d, out.Waiting, now)
	return out
}

func summary(d *decision, shortfall *api.Shortfall, now time.Time) string {
	w := d.workload
	name, counts, desired := w.Meta.Name, w.Counts, w.Desired()
	switch schedule := w.Spec().Schedule; {
	case d.gate.on.kind == api.KindCommit:
		return name + " waits: " + d.gate.message + "; see `berth get commits`"
	case shortfall != nil && d.refusal != "":
		return name + " waits: " + d.refusal
	case shortfall != nil:
		return name + " waits: " + placement.Describe(shortfall)
	case d.verdict.Failure != "":
		return name + " has failed: " + d.verdict.Failure
	case w.Verdict != nil && w.Verdict.Waiting != "":
		return name + " waits: " + w.Verdict.Waiting
	case schedule != nil && counts.Live == 0 && schedule.Suspend:
		return name + " is suspended"
	case schedule != nil && counts.Live == 0:
		timetable, err := schedule.Parse()
		if err != nil {
			return name + " has a schedule that cannot be read: " + err.Error()
		}
		return name + " runs next at " + timetable.Next(now).Format(time.RFC3339)
	case w.Spec().Mode == api.ModePerNode && desired == 0:
		return name + " has no node: none that takes work meets its trust, selector and performance rules"
	case w.Spec().Mode == api.ModeBatch:
		return fmt.Sprintf("nothing waits: %d of %d succeeded, %d running", counts.Succeeded, desired, counts.Live)
	}
	return fmt.Sprintf("nothing waits for a node: %d of %d up to date and ready", counts.UpdatedReady, desired)
}

func (p *Planner) whyTask(t *fsm.Task) *api.Explanation {
	out := &api.Explanation{Workload: t.Template.Workload}
	if out.Summary = fmt.Sprintf("%s is %s on %s", t.Name(), t.State.Phase, t.Node); t.State.Refused() {
		out.Summary = fmt.Sprintf("%s was refused by %s", t.Name(), t.Node)
	}
	if o := t.State.Outcome; o != nil && o.Error != "" {
		out.Summary += ": " + o.Error
	}
	if t.Stop != "" {
		out.Summary += fmt.Sprintf(" (stopped by berth: %s)", t.Stop)
	}
	if t.Live() {
		out.Placed = []api.Choice{p.choice(t)}
	}
	return out
}

func (p *Planner) choice(t *fsm.Task) api.Choice {
	choice := p.engine.ExplainChoice(t.Claim(), p.now)
	choice.Task = t.Name()
	return choice
}
