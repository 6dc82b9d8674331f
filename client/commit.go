package client

import (
	"context"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/api"
)

// FewWorkloads is how many workloads are best watched one by one, at a cost that does not grow with their namespace.
const FewWorkloads = 8

// widenAfter is how long a revert may outlast the workloads that it changes, before the rest of its namespace is followed.
const widenAfter = time.Second

// CommitProgress is the state of a Commit and of the workloads that it waits for.
type CommitProgress struct {
	Commit *api.Commit
	// Workloads has, by name, those in its plan, with their planned specs. Of a revert it has those that change, and
	// the rest of the namespace if that holds it up. It is empty until the Commit is Committed and all have
	// been read, and is valid only during the call that receives it.
	Workloads map[string]*api.Workload
}

// Commit submits a plan, and returns it as stored: see AwaitCommit. If the plan has no name,
// Commit gives it one. After an unknown outcome, submit it again under that name.
func (c *Client) Commit(ctx context.Context, plan *api.Commit, options ...Option) (*api.Commit, error) {
	if plan.Name == "" {
		plan.Name = "commit-" + randomID()
	}
	stored, err := c.Create(ctx, plan, append(slices.Clip(options), omitSpec)...)
	if err != nil {
		return nil, err
	}
	stored.Spec = plan.Spec
	stored.Spec.Workloads = slices.Clone(plan.Spec.Workloads)
	api.Default(stored)
	return stored, nil
}

// AwaitCommit follows a stored Commit to a finished phase, of which Aborted is one. It calls
// progress, if that is not nil, after each change; an error from it ends the wait, but never the Commit.
// The latest state of the Commit is returned with an error too.
func (c *Client) AwaitCommit(ctx context.Context, commit *api.Commit, progress func(CommitProgress) error) (*api.Commit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var commits <-chan item[*api.Commit]
	if !commit.Status.Phase.Finished() {
		commits = pump(ctx, c.follow[api.Commit](ctx, commit.Namespace, commit.Name, ListOptions{omitSpec: true}))
	}
	workloads := new(followed)
	for {
		finished := commit.Status.Phase.Finished()
		// A burst of changes makes one call.
		if progress != nil && (len(workloads.changes) == 0 || finished) {
			if err := progress(CommitProgress{commit, workloads.synced}); err != nil {
				return commit, err
			}
		}
		if finished {
			return commit, nil
		}
		if progress != nil && workloads.changes == nil && commit.Status.Phase == api.CommitActivating {
			workloads = c.followWorkloads(ctx, commit, false)
		}
		select {
		case next := <-commits:
			if next.err != nil {
				return commit, next.err
			}
			next.value.Spec, commit = commit.Spec, next.value
		case next := <-workloads.changes:
			if next.err != nil {
				return commit, next.err
			}
			workloads.note(next.value)
		case <-workloads.widen():
			workloads.stop()
			workloads = c.followWorkloads(ctx, commit, true)
		case <-ctx.Done():
			return commit, ctx.Err()
		}
	}
}

// followed is the workloads that a Commit waits for, as their watches tell.
type followed struct {
	// changes has each state of each workload, and nil from each watch when it has caught up.
	changes  <-chan item[*api.Workload]
	stop     context.CancelFunc
	unsynced int
	// synced is seen, once every watch has caught up.
	seen, synced map[string]*api.Workload
	// partial says that the Commit waits for other workloads too.
	partial bool
}

func (f *followed) note(workload *api.Workload) {
	if workload != nil {
		f.seen[workload.Name] = workload
	} else if f.unsynced--; f.unsynced == 0 {
		f.synced = f.seen
	}
}

// widen fires if nothing happens for a while, and what holds the Commit up may not be among these workloads:
// all of them are ready, or one that is not starts after a workload that is not followed.
func (f *followed) widen() <-chan time.Time {
	if !f.partial || f.unsynced > 0 {
		return nil
	}
	holdsUp := false
	for _, w := range f.seen {
		if meta.IsStatusConditionTrue(w.Status.Conditions, api.ConditionReady) {
			continue
		}
		if slices.ContainsFunc(w.Spec.After, func(first string) bool { return f.seen[first] == nil }) {
			return time.After(widenAfter)
		}
		holdsUp = holdsUp || w.Spec.Mode != api.ModeBatch
	}
	if holdsUp {
		return nil
	}
	return time.After(widenAfter)
}

// followWorkloads watches the workloads of a plan. A revert plans the whole namespace, but unless
// whole is set, only those that it changes are watched if they are few.
func (c *Client) followWorkloads(ctx context.Context, commit *api.Commit, whole bool) *followed {
	planned, reverts := map[string]*api.WorkloadSpec{}, commit.Spec.Revert != nil
	var names []string
	for i, w := range commit.Spec.Workloads {
		planned[w.Name], names = &commit.Spec.Workloads[i].Spec, append(names, w.Name)
	}
	for _, change := range commit.Status.Changes {
		if reverts && change.Action != api.ActionDelete {
			names = append(names, change.Workload)
		}
	}
	selections := []ListOptions{{}}
	if whole = whole || len(names) > FewWorkloads; !whole {
		selections = nil
		for _, name := range names {
			selections = append(selections, Named(name))
		}
	}
	ctx, stop := context.WithCancel(ctx)
	var watches []iter.Seq2[*api.Workload, error]
	for _, options := range selections {
		options.patient, options.omitSpec = true, !reverts
		watches = append(watches, func(yield func(*api.Workload, error) bool) {
			for event, err := range c.Watch[api.Workload](ctx, commit.Namespace, options) {
				w := event.Object
				if event.Type == Deleted || w != nil && !reverts && planned[w.Name] == nil {
					continue
				}
				if w != nil && !reverts {
					w.Spec = *planned[w.Name]
				}
				if !yield(w, err) {
					return
				}
			}
		})
	}
	return &followed{changes: pump(ctx, watches...), stop: stop, unsynced: len(watches), seen: map[string]*api.Workload{}, partial: reverts && !whole}
}
