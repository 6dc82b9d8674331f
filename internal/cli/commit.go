package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

const defaultCommitTimeout = 5 * time.Minute

// commitOptions are the flags that commit and revert share.
type commitOptions struct {
	name           string
	parent         uint64
	dryRun, noWait bool
	timeout        time.Duration
	deadline       time.Duration
	// unrepeatable is set by a command that would make another plan if it ran again.
	unrepeatable bool
}

func (o *commitOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the diff, the tasks that would start, stop or move, and any gap in service, and change nothing")
	flags.StringVar(&o.name, "name", "", "the commit's identity: the same name and plan give the stored result (default: random)")
	flags.Uint64Var(&o.parent, "parent", 0, "refuse unless the namespace is at this version of its history")
	flags.DurationVar(&o.timeout, "timeout", defaultCommitTimeout, "how long to wait")
	flags.DurationVar(&o.deadline, "deadline", 5*time.Minute, "abort the commit if it is not Committed by then")
	flags.BoolVar(&o.noWait, "no-wait", false, "return once the commit is stored")
}

// plan starts a Commit with what the flags say.
func (o *commitOptions) plan(cmd *cobra.Command) (*api.Commit, error) {
	plan := &api.Commit{Name: o.name}
	if cmd.Flags().Changed("parent") {
		plan.Spec.Parent = &o.parent
	}
	if cmd.Flags().Changed("deadline") {
		plan.Spec.Deadline = api.Duration(o.deadline.String())
	}
	return plan, cmp.Or(positive("--timeout", o.timeout), positive("--deadline", o.deadline))
}

func (a *app) commitCommand() *cobra.Command {
	var o commitOptions
	var paths []string
	var prune, empty bool
	cmd := &cobra.Command{
		Use:   "commit -f FILE|DIR|-",
		Short: "Change many workloads, all or none, and wait until they are ready",
		Long: `Change many workloads of one namespace, all or none, and wait until they are ready.

The commit is aborted, and changes no workload, if its services do not fit. Namespaces
and Secrets in the files are applied first. Exit code 3 means that the wait ended, not
the commit: run the same command with the same --name to wait again. With no --name, a commit
that is aborted by the loss of the leader or a node is tried again, up to twice.`,
		Example: `  berth commit -f app.yaml
  berth commit -f manifests/ --prune --dry-run
  berth commit -f manifests/ --name release-42 --parent 17`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !empty {
				return needFiles(&paths)(cmd, args)
			}
			if !prune || len(paths)+len(args) > 0 {
				return errors.New("--empty deletes every workload of the namespace: give it with --prune, and with no file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := o.plan(cmd)
			if err != nil {
				return err
			}
			if plan.Spec.Prune = prune; empty {
				return a.withClient(func(c *client.Client) error { return a.commit(cmd.Context(), c, plan, nil, o) })
			}
			return a.withManifests(paths, func(c *client.Client, documents []manifest.Document) error {
				first, err := planCommit(plan, documents)
				if err != nil {
					return err
				}
				return a.commit(cmd.Context(), c, plan, first, o)
			})
		},
	}
	filesFlag(cmd, &paths)
	cmd.Flags().BoolVar(&prune, "prune", false, "delete the namespace's workloads that are not in the files")
	cmd.Flags().BoolVar(&empty, "empty", false, "with --prune and in place of -f, delete all of them")
	o.addFlags(cmd)
	return cmd
}

func (a *app) revertCommand() *cobra.Command {
	var o commitOptions
	cmd := &cobra.Command{
		Use:   "revert VERSION",
		Short: "Commit a namespace's workloads as they stood at an earlier version",
		Long: `Commit a namespace's workloads as they stood at an earlier version of its history.

This is a new commit, and a new version. Workloads created since are deleted.
Labels, Secrets and checkpoints do not go back.`,
		Example: "  berth revert 17 --dry-run\n  berth revert 17",
		Args:    exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			version, err := parseVersion(args[0])
			if err != nil {
				return err
			}
			plan, err := o.plan(cmd)
			if err != nil {
				return err
			}
			plan.Spec.Revert = &version
			return a.withClient(func(c *client.Client) error { return a.commit(cmd.Context(), c, plan, nil, o) })
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (a *app) abortCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "abort COMMIT",
		Short: "End a commit that is not committed yet, so that it changes nothing",
		Long: `End a commit that is not committed yet. It changes nothing, and tasks that it had quiesced resume.

After Committed there is only forward: commit a fix, or use revert.`,
		Example: "  berth abort release-42",
		Args:    exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(func(c *client.Client) error {
				commit, err := c.Abort(cmd.Context(), a.namespace(), nameOf(api.KindCommit, args[0]))
				if err != nil {
					return err
				}
				if a.structured() {
					return a.printData(commit)
				}
				a.report(refTo(commit), fmt.Sprintf("%s (%s)", commit.Status.Phase, commit.Status.Reason))
				return nil
			})
		},
	}
}

// planCommit adds the Workloads to a plan, and returns the Namespaces and Secrets that go before it.
func planCommit(plan *api.Commit, documents []manifest.Document) (first []manifest.Document, err error) {
	for _, d := range inWriteOrder(documents) {
		switch obj := d.Object.(type) {
		case *api.Namespace, *api.Secret:
			first = append(first, d)
		case *api.Workload:
			if plan.Namespace = cmp.Or(plan.Namespace, obj.Namespace); obj.Namespace != plan.Namespace {
				return nil, fmt.Errorf("%s: is in namespace %s, and earlier workloads in %s; a commit changes one namespace", d, obj.Namespace, plan.Namespace)
			}
			plan.Spec.Workloads = append(plan.Spec.Workloads, api.CommitWorkload{Name: obj.Name, Labels: obj.Labels, Annotations: obj.Annotations, Spec: obj.Spec})
		default:
			return nil, fmt.Errorf("%s: a commit takes Workloads, Namespaces and Secrets; use `berth apply` for other kinds", d)
		}
	}
	if len(plan.Spec.Workloads) == 0 {
		return nil, errors.New("the files hold no Workload; use `berth apply` for other kinds, or `berth commit --prune --empty` to empty a namespace")
	}
	return first, manifest.CheckToStore(documents)
}
