package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	// crashLimit is how often a new task of a service may crash before the wait for its release ends.
	crashLimit = 3
	// refusalLimit is how many different nodes may refuse it.
	refusalLimit = 10
)

// releaseFailure says that a committed change will not become active by itself.
type releaseFailure struct{ workload, cause string }

func (f *releaseFailure) Error() string { return f.workload + ": " + f.cause }

// tally counts one index's failures over its tasks: a refusal, or a gang's retry, leads to a new one.
type tally struct {
	attempts  map[string]uint32 // by task
	refusedBy map[string]string // the node, by task
}

func (t *tally) add(task *api.Task) {
	if refusalOf(task) != nil {
		t.refusedBy[task.Name] = task.Spec.Node
	} else {
		t.attempts[task.Name] = task.Status.Attempt
	}
}

// verdict is empty while there is hope. A node that refuses twice shows that no other is left to try.
func (t *tally) verdict() string {
	crashes := len(t.attempts)
	for _, attempt := range t.attempts {
		crashes = max(crashes, int(attempt))
	}
	refusals, nodes := len(t.refusedBy), len(slices.Compact(slices.Sorted(maps.Values(t.refusedBy))))
	switch {
	case crashes >= crashLimit:
		return fmt.Sprintf("a new task has crashed %d times", crashes)
	case refusals >= crashLimit && nodes < refusals, refusals >= refusalLimit:
		return fmt.Sprintf("a new task was refused %d times", refusals)
	}
	return ""
}

// watchFailures follows the tasks whose attempt has ended: by workload while those are few, and else in the whole namespace.
func (r *release) watchFailures(ctx context.Context, progress client.CommitProgress) {
	watch := func(selector string) {
		if r.watched[selector] {
			return
		}
		r.watched[selector] = true
		r.watches.Go(func() {
			// If this watch fails, the workloads' conditions still tell.
			for event, err := range r.client.Watch[api.Task](ctx, progress.Commit.Namespace, client.ListOptions{FieldSelector: selector}) {
				if err == nil && (event.Type == client.Added || event.Type == client.Modified) {
					r.taskEnded(event.Object)
				}
			}
		})
	}
	const ended = "status.hasOutcome=true"
	if len(progress.Workloads) > client.FewWorkloads {
		watch(ended)
		return
	}
	for name := range progress.Workloads {
		watch(ended + "," + client.OfWorkload(name).FieldSelector)
	}
}

func (r *release) taskEnded(task *api.Task) {
	if task.Spec.Stop != "" || task.Status.Error == "" && task.Status.ExitCode == nil && refusalOf(task) == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	rollout := r.rolloutOf(task.Spec.Workload)
	switch generation := task.Spec.WorkloadGeneration; {
	case task.Status.Phase == api.PhaseSucceeded && task.Status.FinishedAt != nil:
		return
	case rollout.failing == nil || generation > rollout.failing.Spec.WorkloadGeneration:
		rollout.tallies = map[int32]*tally{}
	case generation < rollout.failing.Spec.WorkloadGeneration:
		return
	}
	if rollout.tallies[task.Spec.Index] == nil {
		rollout.tallies[task.Spec.Index] = &tally{map[string]uint32{}, map[string]string{}}
	}
	rollout.failing = task
	rollout.tallies[task.Spec.Index].add(task)
	r.review(rollout)
}

// review prints what is new about a workload, and ends the wait if its release has failed.
func (r *release) review(rollout *rollout) {
	workload := rollout.workload
	if workload == nil || workload.Status.ObservedGeneration != workload.Generation ||
		workload.Spec.Mode == api.ModeBatch && !r.prerequisites[workload.Name] {
		return
	}
	if waiting := conditionMessage(workload.Status.Conditions, api.ConditionWaiting); waiting != rollout.waiting {
		if rollout.waiting = waiting; waiting != "" {
			r.app.progressf("%s: waiting: %s", workload.Name, waiting)
		}
	}
	if task := rollout.failing; task != nil && task.Spec.WorkloadGeneration == workload.Generation {
		if !rollout.explained {
			rollout.explained = true
			r.app.progressf("%s: %s%s", workload.Name, describeEnd(task), quoteOutput(task))
		}
		if verdict := rollout.tallies[task.Spec.Index].verdict(); verdict != "" && workload.Spec.Mode != api.ModeBatch {
			r.abort(&releaseFailure{workload.Name, verdict + ": " + describeEnd(task)})
		}
	}
	if workload.Status.Failed > 0 && meta.IsStatusConditionTrue(workload.Status.Conditions, api.ConditionFailed) {
		r.abort(&releaseFailure{workload.Name, conditionMessage(workload.Status.Conditions, api.ConditionFailed)})
	}
}
