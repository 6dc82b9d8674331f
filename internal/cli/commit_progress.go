package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	// countsEvery spaces the lines that only count ready tasks.
	countsEvery = 500 * time.Millisecond
	// probesEvery spaces the looks at why new tasks are not ready.
	probesEvery = 2 * time.Second
)

// release follows the workloads that a commit changes, and their failing tasks.
type release struct {
	app     *app
	client  *client.Client
	abort   context.CancelCauseFunc
	watches sync.WaitGroup
	watched map[string]bool // the field selectors of the watches of tasks
	// prerequisites are named in some workload's `after`. A commit waits for no other Batch workload.
	prerequisites map[string]bool

	// outsiders has, by prerequisite that is not in the commit, how many lines have been printed of it. Only explainLag uses it.
	outsiders map[string]int

	mu            sync.Mutex
	phases        int                 // of the timeline, that have been printed
	awaited       string              // what it was last said to wait for
	rollouts      map[string]*rollout // by workload
	counts, shown taskCounts
	shownAt       time.Time
}

// taskCounts sums the services of a commit.
type taskCounts struct{ ready, updated, desired int32 }

// rollout is what is known of one workload. Its two watches arrive in any order.
type rollout struct {
	workload  *api.Workload
	waiting   string
	unready   string           // the last that was printed of a failing probe
	failing   *api.Task        // the latest failure, of the newest generation that has one
	tallies   map[int32]*tally // by index, in that generation
	explained bool             // a failure has been printed with its output
}

// awaitCommit returns a *releaseFailure as soon as it is plain that waiting will not help.
func (a *app) awaitCommit(ctx context.Context, c *client.Client, commit *api.Commit) (*api.Commit, error) {
	watching, abort := context.WithCancelCause(ctx)
	r := &release{app: a, client: c, abort: abort, prerequisites: map[string]bool{}, rollouts: map[string]*rollout{}, watched: map[string]bool{}, outsiders: map[string]int{}}
	r.watches.Go(func() { r.explainLag(watching) })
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
	r.counts = taskCounts{ready, updated, desired}
	if !progress.Commit.Status.Phase.Finished() {
		r.showCounts()
	}
}

// showCounts leaves counts that come too soon after the last for a later call.
func (r *release) showCounts() {
	if c := r.counts; c.desired > 0 && c != r.shown && time.Since(r.shownAt) >= countsEvery {
		r.shown, r.shownAt = c, time.Now()
		text := fmt.Sprintf("%s wanted: %d up to date, %d ready", count(c.desired, "task"), c.updated, c.ready)
		r.app.showProgress(float64(min(c.updated, c.ready))/float64(c.desired), text)
	}
}

// showPhases prints, on one line, the phases entered since the last call and what the latest waits for.
func (r *release) showPhases(commit *api.Commit) {
	status := commit.Status
	if r.phases == 0 {
		if status.Phase.Finished() {
			return
		}
		changes := "no workload's spec changes"
		if len(status.Changes) > 0 {
			changes = r.app.listChanges(status.Changes)
		}
		r.app.progressf("commit/%s: %s", commit.Name, changes)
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

// explainLag says, until ctx ends, how far the tasks are, and why those of the first few workloads that lag are not ready.
func (r *release) explainLag(ctx context.Context) {
	for ticks := time.Tick(probesEvery); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		r.mu.Lock()
		r.showCounts()
		r.mu.Unlock()
		r.explainOutsiders(ctx)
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

// explainOutsiders says what is wrong with prerequisites that the commit leaves alone, and so no watch tells of.
func (r *release) explainOutsiders(ctx context.Context) {
	for name, workload := range r.heldFromOutside() {
		lines := explainPrerequisite(ctx, r.client, workload)
		r.mu.Lock()
		for ; r.outsiders[name] < len(lines); r.outsiders[name]++ {
			r.app.progressf("%s", lines[r.outsiders[name]])
		}
		r.mu.Unlock()
	}
}

// heldFromOutside has a workload that waits, for each of the first few prerequisites that are not in the commit.
func (r *release) heldFromOutside() map[string]*api.Workload {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := map[string]*api.Workload{}
	for _, name := range slices.Sorted(maps.Keys(r.rollouts)) {
		if w := r.rollouts[name].workload; w != nil && len(held) < maxTroubles {
			if first := prerequisiteOf(w); first != "" && r.rolloutOf(first).workload == nil {
				held[first] = w
			}
		}
	}
	return held
}
