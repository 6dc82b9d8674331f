package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	// crashLimit is how often a new task of a service may crash before the wait for its release ends.
	crashLimit = 3
	// refusalLimit is how many different nodes may refuse it.
	refusalLimit = 10
	// countsEvery spaces the lines that only count ready tasks.
	countsEvery = 500 * time.Millisecond
	// probesEvery spaces the looks at why new tasks are not ready.
	probesEvery = 2 * time.Second
)

// releaseFailure says that a committed change will not become active by itself.
type releaseFailure struct{ workload, cause string }

func (f *releaseFailure) Error() string { return f.workload + ": " + f.cause }

// release follows the workloads that a commit changes, and their failing tasks.
type release struct {
	app     *app
	client  *client.Client
	abort   context.CancelCauseFunc
	watches sync.WaitGroup
	watched map[string]bool // the field selectors of the watches of tasks
	// prerequisites are named in some workload's `after`. A commit waits for no other Batch workload.
	prerequisites map[string]bool

	mu        sync.Mutex
	phases    int                 // of the timeline, that have been printed
	awaited   string              // what it was last said to wait for
	rollouts  map[string]*rollout // by workload
	counts    string              // the last line of them
	countedAt time.Time
}

// rollout is what is known of one workload. Its two watches arrive in any order.
type rollout struct {
	workload  *api.Workload
	waiting   string
	unready   string           // the last that was printed of a failing probe
	failing   *api.Task        // the latest failure, of the newest generation that has one
	tallies   map[int32]*tally // by index, in that generation
	explained bool             // a failure has been printed with its output
}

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

// awaitCommit returns a *releaseFailure as soon as it is plain that waiting will not help.
func (a *app) awaitCommit(ctx context.Context, c *client.Client, commit *api.Commit) (*api.Commit, error) {
	watching, abort := context.WithCancelCause(ctx)
	r := &release{app: a, client: c, abort: abort, prerequisites: map[string]bool{}, rollouts: map[string]*rollout{}, watched: map[string]bool{}}
	r.watches.Go(func() { r.explainProbes(watching) })
	latest, err := c.AwaitCommit(watching, commit, func(progress client.CommitProgress) error {
		r.progressed(progress)
		r.watchFailures(watching, progress)
		return nil
	})
	abort(nil)
	r.watches.Wait()
	failure, failed := context.Cause(watching).(*releaseFailure) //nolint:errorlint // it is never wrapped
	if err == nil || !failed {
		return latest, err
	}
	// A workload's condition can arrive before the task that has the output.
	if rollout := r.rollouts[failure.workload]; !rollout.explained {
		tasks, err := c.List[api.Task](ctx, commit.Namespace, client.OfWorkload(failure.workload))
		for i := 0; err == nil && i < len(tasks.Items); i++ {
			r.taskEnded(&tasks.Items[i])
		}
	}
	return latest, failure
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

func (r *release) rolloutOf(workload string) *rollout {
	if r.rollouts[workload] == nil {
		r.rollouts[workload] = &rollout{}
	}
	return r.rollouts[workload]
}

func (r *release) progressed(progress client.CommitProgress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.showPhases(progress.Commit)
	var ready, updated, desired int32
	for name, workload := range progress.Workloads {
		if rollout := r.rolloutOf(name); rollout.workload != workload {
			rollout.workload = workload
			r.review(rollout)
			for _, first := range workload.Spec.After {
				r.prerequisites[first] = true
				r.review(r.rolloutOf(first))
			}
		}
		if status := &workload.Status; workload.Spec.Mode != api.ModeBatch {
			ready, updated, desired = ready+status.Ready, updated+status.Updated, desired+status.Desired
		}
	}
	counts := fmt.Sprintf("%s wanted: %d up to date, %d ready", count(desired, "task"), updated, ready)
	if desired > 0 && counts != r.counts && time.Since(r.countedAt) >= countsEvery && !progress.Commit.Status.Phase.Finished() {
		r.counts, r.countedAt = counts, time.Now()
		r.app.showProgress(float64(min(updated, ready))/float64(desired), counts)
	}
}

// showPhases prints, on one line, the phases entered since the last call and what the latest waits for.
func (r *release) showPhases(commit *api.Commit) {
	status := commit.Status
	if r.phases == 0 {
		if status.Phase.Finished() {
			return
		}
		r.app.progressf("commit/%s: %s", commit.Name, r.app.listChanges(status.Changes))
	}
	var entered []string
	for _, change := range status.Timeline[min(r.phases, len(status.Timeline)):] {
		if !change.Phase.Finished() {
			entered = append(entered, string(change.Phase))
		}
	}
	awaited := awaitedBy(status)
	if len(entered) == 0 && awaited != "" && awaited != r.awaited {
		entered = []string{string(status.Phase)}
	}
	if len(entered) > 0 {
		r.app.progressf("commit/%s %s", commit.Name, strings.TrimSuffix(strings.Join(entered, ", ")+": "+awaited, ": "))
	}
	r.phases, r.awaited = len(status.Timeline), awaited
}

func awaitedBy(status api.CommitStatus) string {
	switch {
	case status.Phase.Finished():
		return ""
	case status.Message != "":
		return status.Message
	case status.Phase == api.CommitPreparing:
		return "waiting for " + count(len(status.Roster), "node") + " to check artifacts, executables and ports"
	case status.Phase == api.CommitActivating:
		return "waiting for the new tasks to be ready"
	}
	return ""
}

// explainProbes says, until ctx ends, why the new tasks of the first few workloads that lag are not ready.
func (r *release) explainProbes(ctx context.Context) {
	for ticks := time.Tick(probesEvery); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		for _, workload := range r.lagging() {
			tasks, _ := tasksOf(ctx, r.client, workload) // the next look may do better
			i := slices.IndexFunc(tasks, func(t api.Task) bool {
				return t.Spec.WorkloadGeneration == workload.Generation && t.Spec.Stop == "" && describeUnready(&t) != ""
			})
			r.mu.Lock()
			if rollout := r.rollouts[workload.Name]; i >= 0 && rollout.unready != describeUnready(&tasks[i]) {
				rollout.unready = describeUnready(&tasks[i])
				r.app.progressf("%s: %s", workload.Name, rollout.unready)
			}
			r.mu.Unlock()
		}
	}
}

func (r *release) lagging() (workloads []*api.Workload) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.rollouts)) {
		if w := r.rollouts[name].workload; w != nil && w.Spec.Ready != nil && w.Status.Ready < w.Status.Replicas && len(workloads) < maxTroubles {
			workloads = append(workloads, w)
		}
	}
	return workloads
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
