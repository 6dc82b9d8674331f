package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

type commitOptions struct {
	paths                 []string
	name                  string
	parent                *uint64
	prune, dryRun, noWait bool
	timeout               time.Duration
}

func (a *app) commitCommand() *cobra.Command {
	var o commitOptions
	var parent uint64
	cmd := &cobra.Command{
		Use:   "commit -f FILE|DIR|-",
		Short: "Change many workloads, all or none, and wait until they are ready",
		Long: `Change many workloads of one namespace, all or none, and wait until they are ready.

The commit is aborted, and changes no workload, if its services do not fit. Namespaces
and Secrets in the files are applied first. Exit code 3 means that the wait ended, not
the commit: run the same command with the same --name to wait again.`,
		Example: `  berth commit -f app.yaml
  berth commit -f manifests/ --prune --dry-run
  berth commit -f manifests/ --name release-42 --parent 17`,
		Args: needFiles(&o.paths),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := positive("--timeout", o.timeout); err != nil {
				return err
			}
			if cmd.Flags().Changed("parent") {
				o.parent = &parent
			}
			return a.withManifests(o.paths, func(c *client.Client, documents []manifest.Document) error {
				return a.commit(cmd.Context(), c, documents, o)
			})
		},
	}
	filesFlag(cmd, &o.paths)
	flags := cmd.Flags()
	flags.BoolVar(&o.prune, "prune", false, "delete the namespace's workloads that are not in the files")
	flags.BoolVar(&o.dryRun, "dry-run", false, "list the changes, and make none")
	flags.StringVar(&o.name, "name", "", "the commit's identity: the same name and files give the stored result (default: random)")
	flags.Uint64Var(&parent, "parent", 0, "refuse unless the namespace is at this version of its history")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait")
	flags.BoolVar(&o.noWait, "no-wait", false, "return once the commit is stored")
	return cmd
}

// planCommit splits the documents into a Commit, and the Namespaces and Secrets that go before it.
func planCommit(documents []manifest.Document, o commitOptions) (plan *api.Commit, first []manifest.Document, err error) {
	plan = &api.Commit{Name: o.name, Spec: api.CommitSpec{Prune: o.prune, Parent: o.parent}}
	for _, d := range inWriteOrder(documents) {
		switch obj := d.Object.(type) {
		case *api.Namespace, *api.Secret:
			first = append(first, d)
		case *api.Workload:
			if plan.Namespace = cmp.Or(plan.Namespace, obj.Namespace); obj.Namespace != plan.Namespace {
				return nil, nil, fmt.Errorf("%s: is in namespace %s, and earlier workloads in %s; a commit changes one namespace", d, obj.Namespace, plan.Namespace)
			}
			plan.Spec.Workloads = append(plan.Spec.Workloads, api.CommitWorkload{Name: obj.Name, Labels: obj.Labels, Annotations: obj.Annotations, Spec: obj.Spec})
		default:
			return nil, nil, fmt.Errorf("%s: a commit takes Workloads, Namespaces and Secrets; use `berth apply` for other kinds", d)
		}
	}
	if len(plan.Spec.Workloads) == 0 {
		return nil, nil, errors.New("the files hold no Workload; use `berth apply` for other kinds, or `berth delete workloads --all` to empty a namespace")
	}
	return plan, first, nil
}

func (a *app) commit(ctx context.Context, c *client.Client, documents []manifest.Document, o commitOptions) error {
	plan, first, err := planCommit(documents, o)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal(ctx)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()

	if o.dryRun || len(first) > 0 {
		trial, results, err := rehearseCommit(ctx, c, plan, first)
		if err != nil {
			return fmt.Errorf("%w\nNothing was changed", err)
		}
		if o.dryRun {
			for i, d := range first {
				a.progressf("%s %s (dry run)", refTo(d.Object), results[i])
			}
			return a.printChanges(trial)
		}
	}
	if err := applyEach(ctx, c, first, func(r ref, result string) { a.progressf("%s %s", r, result) }); err != nil {
		return err
	}
	commit, err := c.Commit(ctx, plan)
	if client.IsOutcomeUnknown(err) {
		return askAgain(plan, err)
	} else if err != nil {
		return err
	}
	if !o.noWait {
		commit, err = a.awaitCommit(ctx, c, commit)
	}
	return a.concludeCommit(commit, err)
}

// rehearseCommit is a dry run of the whole command.
func rehearseCommit(ctx context.Context, c *client.Client, plan *api.Commit, first []manifest.Document) (*api.Commit, []client.Applied, error) {
	results, err := rehearse(ctx, c, first)
	if err != nil {
		return nil, nil, err
	}
	trial, err := c.Commit(ctx, plan, client.DryRun(true))
	createsNamespace := slices.ContainsFunc(first, func(d manifest.Document) bool {
		return refTo(d.Object) == ref{api.KindNamespace, "", plan.Namespace}
	})
	if apierrors.IsNotFound(err) && createsNamespace {
		trial, err = new(*plan), nil
		for _, workload := range plan.Spec.Workloads {
			trial.Status.Changes = append(trial.Status.Changes, api.Change{Workload: workload.Name, Action: api.ActionCreate})
		}
	}
	return trial, results, err
}

func (a *app) printChanges(trial *api.Commit) error {
	if a.structured() {
		return a.printData(trial)
	}
	for _, change := range trial.Status.Changes {
		a.printf("%s workload/%s", change.Action, change.Workload)
	}
	a.progressf("Dry run: %s would change.", count(len(trial.Status.Changes), "workload"))
	return nil
}

func askAgain(commit *api.Commit, cause error) error {
	return &exitError{exitUnknown, fmt.Errorf("commit %s: %w\nTo wait again, run the same command with --name %[1]s; or see `berth describe commit %[1]s%[3]s`",
		commit.Name, cause, inNamespace(commit.Namespace))}
}

// concludeCommit turns the last known state, and what ended the wait, into the result and exit code.
func (a *app) concludeCommit(commit *api.Commit, ended error) error {
	if a.structured() {
		if err := a.printData(commit); err != nil {
			return err
		}
	}
	status := commit.Status
	_, failed := errors.AsType[*releaseFailure](ended)
	switch {
	case status.Phase == api.CommitAborted:
		return fmt.Errorf("commit %s was aborted (%s): %s\nNo workload was changed", commit.Name, status.Reason, status.Message)
	case status.Phase == api.CommitSuperseded:
		return fmt.Errorf("commit %s was superseded before it was active: %s\nIt is version %d; see `berth history%s`",
			commit.Name, status.Message, status.Version, inNamespace(commit.Namespace))
	case failed:
		return fmt.Errorf("%w\nThe change is committed, as version %d. Old tasks that were not replaced keep serving. Commit a fix, or the earlier files", ended, status.Version)
	case errors.Is(ended, context.DeadlineExceeded):
		return askAgain(commit, fmt.Errorf("still %s at the timeout, and it goes on", status.Phase))
	case errors.Is(ended, context.Canceled):
		return askAgain(commit, fmt.Errorf("stopped waiting while it is %s, and it goes on", status.Phase))
	case ended != nil:
		return askAgain(commit, ended)
	case a.structured():
	case status.Version == 0:
		a.report(refTo(commit), string(status.Phase))
	default:
		a.report(refTo(commit), fmt.Sprintf("%s at version %d", status.Phase, status.Version))
	}
	return nil
}
