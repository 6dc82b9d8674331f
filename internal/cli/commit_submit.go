package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

// commitAttempts bounds the Commits that one command makes, when the loss of a leader or a node aborts them.
const commitAttempts = 3

// commit carries a plan out, for `berth commit`, `revert` and `restart`. It applies the documents in first before it.
func (a *app) commit(ctx context.Context, c *client.Client, plan *api.Commit, first []manifest.Document, o commitOptions) error {
	plan.Namespace = cmp.Or(plan.Namespace, a.namespace())
	ctx, stop := untilSignal(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()

	if o.dryRun {
		return a.previewCommit(ctx, c, plan, first)
	}
	if len(first) > 0 {
		if _, _, err := rehearseCommit(ctx, c, plan, first); err != nil {
			return nothingChanged(refusedPlan(plan, err))
		}
	}
	if err := applyEach(ctx, c, first, func(r ref, result string) { a.progressf("%s %s", r, result) }); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		commit, err := c.Commit(ctx, plan)
		// Even if no server has heard this request, an earlier one under the name may be going on.
		if client.IsOutcomeUnknown(err) || err != nil && ctx.Err() != nil {
			return o.askAgain(plan, err)
		} else if err != nil {
			return refusedPlan(plan, err)
		}
		if !o.noWait {
			commit, err = a.awaitCommit(ctx, c, commit)
		}
		// A name that the user gave stands for one Commit, whatever comes of it.
		if o.name != "" || attempt == commitAttempts || !transient(commit.Status) {
			return a.concludeCommit(ctx, c, commit, o, err)
		}
		a.progressf("commit/%s was aborted (%s), and changed nothing: %s\nTrying again under a new name.", commit.Name, commit.Status.Reason, commit.Status.Message)
		plan.Name = ""
	}
}

// refusedPlan adds what to do about a plan that the cluster did not store.
func refusedPlan(plan *api.Commit, err error) error {
	if plan.Spec.Revert == nil {
		return err
	}
	return withVersionAdvice(err, plan.Namespace)
}

// transient reports whether a Commit was aborted through no fault of its plan.
func transient(status api.CommitStatus) bool {
	return status.Reason == api.AbortLeaderChanged || status.Reason == api.AbortNodeLost
}

func (o *commitOptions) askAgain(commit *api.Commit, cause error) error {
	advice := "To wait again, run the same command with --name " + commit.Name + "; or see"
	if o.unrepeatable {
		advice = "See"
	}
	return &exitError{exitUnknown, fmt.Errorf("commit %s: %w\n%s `berth describe commit %[1]s%[4]s`", commit.Name, cause, advice, inNamespace(commit.Namespace))}
}

// wayBack is a line for a commit that has changed workloads, and so is past aborting.
func wayBack(ctx context.Context, c *client.Client, commit *api.Commit) string {
	status := commit.Status
	if status.Phase != api.CommitActivating || len(status.Changes) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe change is committed, as version %d. `berth revert %d%s` takes it back%s",
		status.Version, status.Version-1, inNamespace(commit.Namespace), parentWarning(ctx, c, commit))
}

// parentWarning is a line for a commit that replaced an unfinished release, which a revert by one version would bring back.
// It is empty if the cluster does not say so in time. The wait's own context may have ended.
func parentWarning(ctx context.Context, c *client.Client, commit *api.Commit) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	link, err := c.Link(ctx, commit.Namespace, commit.Status.Version-1)
	if err != nil || link.Commit == "" {
		return ""
	}
	parent, err := c.Get[api.Commit](ctx, commit.Namespace, link.Commit)
	if err != nil || parent.Status.Version != link.Version || parent.Status.Phase != api.CommitSuperseded {
		return ""
	}
	return fmt.Sprintf("\nVersion %d never became active either; `berth history%s` lists earlier ones", link.Version, inNamespace(commit.Namespace))
}

// concludeCommit turns the last known state, and what ended the wait, into the result and exit code.
func (a *app) concludeCommit(ctx context.Context, c *client.Client, commit *api.Commit, o commitOptions, ended error) error {
	if a.structured() {
		if err := a.printData(commit); err != nil {
			return err
		}
	}
	status := commit.Status
	_, failed := errors.AsType[*releaseFailure](ended)
	switch {
	case transient(status):
		return fmt.Errorf("commit %s was aborted (%s): %s\nNo workload was changed. Commit it again under a new name", commit.Name, status.Reason, status.Message)
	case status.Phase == api.CommitAborted:
		return fmt.Errorf("commit %s was aborted (%s): %s\nNo workload was changed%s", commit.Name, status.Reason, status.Message, pinningAdvice(status.Message))
	case status.Phase == api.CommitSuperseded:
		return fmt.Errorf("commit %s was superseded before it was active: %s\nIt is version %d; see `berth history%s`",
			commit.Name, status.Message, status.Version, inNamespace(commit.Namespace))
	case failed && len(status.Changes) == 0:
		return fmt.Errorf("%w\nThis plan is committed already, as version %d. Commit a fix, or see `berth history%s`", ended, status.Version, inNamespace(commit.Namespace))
	case failed:
		return fmt.Errorf("%w\nThe change is committed, as version %d. `berth get workloads%[4]s` shows what still serves. Commit a fix, or `berth revert %[3]d%[4]s`%[5]s",
			ended, status.Version, status.Version-1, inNamespace(commit.Namespace), parentWarning(ctx, c, commit))
	case errors.Is(ended, context.DeadlineExceeded):
		return o.askAgain(commit, fmt.Errorf("still %s at the timeout, and it goes on%s", status.Phase, wayBack(ctx, c, commit)))
	case errors.Is(ended, context.Canceled):
		return o.askAgain(commit, fmt.Errorf("stopped waiting while it is %s, and it goes on%s", status.Phase, wayBack(ctx, c, commit)))
	case ended != nil:
		return o.askAgain(commit, ended)
	case a.structured():
	case status.Version == 0:
		a.report(refTo(commit), string(status.Phase))
	default:
		a.report(refTo(commit), fmt.Sprintf("%s at version %d", status.Phase, status.Version))
	}
	return nil
}
