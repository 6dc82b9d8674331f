package apiserver

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

const (
	// stallAfter is how long a workload that is not ready may go without a new task, beyond its minReady.
	stallAfter = 30 * time.Second
	// stallAttempt is the attempt at which a task that is not ready counts as crashing.
	stallAttempt = 3
	maxStalls    = 5
	// stallBudget bounds the tasks that one request looks at. Past it, only the leader's verdicts count.
	stallBudget = 50_000
)

// stallWarnings names the first few services of a namespace, or of all, that are not ready and are getting no nearer.
func stallWarnings(view *fsm.View, namespace string, now time.Time) (warnings []string) {
	budget := stallBudget
	for w := range fsm.All[*fsm.Workload](view, namespace) {
		if w.Spec().Mode == api.ModeBatch || w.Ready() || w.Deleting() {
			continue
		}
		cause := stallOf(view, w, now, &budget)
		if cause == "" {
			continue
		}
		if len(warnings) == maxStalls {
			return append(warnings, "more workloads are stalled; `berth get workloads -A` lists them")
		}
		where := w.Meta.Name
		if w.Meta.Namespace != api.DefaultNamespace {
			where += " -n " + w.Meta.Namespace
		}
		warnings = append(warnings, fmt.Sprintf("the rollout of %s is stalled, with %d of %d tasks up to date and ready: %s; see `berth why %s`",
			w.Meta.Name, w.Counts.UpdatedReady, w.Desired(), cause, where))
	}
	return warnings
}

// stallOf is empty while a workload makes progress.
func stallOf(view *fsm.View, w *fsm.Workload, now time.Time, budget *int) string {
	switch verdict := w.Verdict; {
	case verdict == nil:
	case verdict.Failure != "":
		return "a task has failed for good"
	case verdict.WaitingReason == "NotReady":
		return "a new task keeps failing"
	case verdict.WaitingReason == "NoRoom", verdict.WaitingReason == "Refused":
		return "no node takes a new task"
	}
	progressed := max(w.ChangedAt, w.ReadyAt)
	for t := range view.TasksOf(w.Meta.Namespace, w.Meta.Name) {
		if *budget--; *budget < 0 {
			return ""
		}
		if t.Live() && t.Stop == "" && w.Current(t) && !t.State.Ready && t.State.Attempt >= stallAttempt {
			return "a new task keeps failing"
		}
		progressed = max(progressed, t.Created)
	}
	if idle := now.Sub(time.Unix(0, progressed)); idle > stallAfter+w.Spec().MinReady() {
		return "it has got no further for " + duration.HumanDuration(idle)
	}
	return ""
}
