package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

const (
	// runLabel marks the workloads of `berth run`, so that those of a killed client can be found.
	runLabel = api.Group + "/run"
	// exitInterrupted is what a shell reports for Ctrl-C.
	exitInterrupted = 130
	cleanupTimeout  = 30 * time.Second
)

type runOptions struct {
	from, name, cpu, memory, selector string
	gpus                              int32
	env                               []string
	timeout                           time.Duration
	keep                              bool
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] [-- COMMAND...]",
		Short: "Run a command on the cluster, print its output, and exit with its code",
		Long: `Run a command on the cluster, print its output, and exit with its code.

The command is a Batch workload, which is deleted afterwards and on Ctrl-C. It has no
standard input. With --from, it is a copy of a Batch workload, without the schedule.
As in any workload's command, $(VAR) expands and $$ stands for $.`,
		Example: `  berth run -- uname -a
  berth run --gpu 1 --memory 16Gi -- python3 /srv/train.py
  berth run --from nightly-report`,
		RunE: func(cmd *cobra.Command, command []string) error {
			if len(command) == 0 && o.from == "" {
				return usagef("give a command after --, or a workload with --from")
			}
			return a.withClient(func(c *client.Client) error {
				workload, err := a.workloadToRun(cmd.Context(), c, o, command)
				if err != nil {
					return err
				}
				return a.run(cmd.Context(), c, workload, o.keep)
			})
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program's name is the program's
	flags.StringVar(&o.from, "from", "", "run a copy of this Batch workload now")
	flags.Int32Var(&o.gpus, "gpu", 0, "how many whole GPUs it needs")
	flags.StringVar(&o.cpu, "cpu", "", "the cores that it needs, such as 2 or 500m")
	flags.StringVar(&o.memory, "memory", "", "the memory that it needs, such as 4Gi")
	flags.StringArrayVarP(&o.env, "env", "e", nil, "NAME=VALUE; may be repeated")
	flags.StringVar(&o.selector, "node-selector", "", "run only on nodes with these labels, such as zone=a")
	flags.DurationVar(&o.timeout, "timeout", 0, "stop it once it has run this long")
	flags.StringVar(&o.name, "name", "", "the workload's name (default: random)")
	flags.BoolVar(&o.keep, "keep", false, "leave the workload in place afterwards, and running on Ctrl-C")
	return cmd
}

func (a *app) workloadToRun(ctx context.Context, c *client.Client, o runOptions, command []string) (*api.Workload, error) {
	spec, stem := api.WorkloadSpec{Mode: api.ModeBatch}, "run"
	if o.from != "" {
		source, err := c.Get[api.Workload](ctx, a.namespace(), nameOf(api.KindWorkload, o.from))
		if err != nil {
			return nil, err
		}
		if source.Spec.Mode != api.ModeBatch {
			return nil, fmt.Errorf("--from takes a Batch workload, and %s is %s", source.Name, source.Spec.Mode)
		}
		if source.Spec.Placement.Sticky {
			a.progressf("%s is sticky; the copy starts with an empty data directory.", source.Name)
		}
		spec, stem = source.Spec, strings.TrimRight(fmt.Sprintf("%.50s", source.Name), ".-")
		spec.Schedule = nil
	}
	if len(command) > 0 {
		spec.Command = command
	}
	if err := o.override(&spec); err != nil {
		return nil, err
	}
	workload := &api.Workload{
		Name: cmp.Or(o.name, stem+"-"+strings.ToLower(rand.Text()[:8])), Namespace: a.namespace(),
		Labels: map[string]string{runLabel: "true"}, Spec: spec,
	}
	api.Default(workload)
	if errs := api.Validate(workload); len(errs) > 0 {
		return nil, usagef("%w", errs.ToAggregate())
	}
	return workload, nil
}

func (o runOptions) override(spec *api.WorkloadSpec) error {
	if err := manifest.LacksUnit(api.Quantity(o.memory), "--memory").ToAggregate(); err != nil {
		return usagef("%w", err)
	}
	resources := &spec.Resources
	resources.CPU, resources.Memory = cmp.Or(api.Quantity(o.cpu), resources.CPU), cmp.Or(api.Quantity(o.memory), resources.Memory)
	spec.Placement.NodeSelector = cmp.Or(o.selector, spec.Placement.NodeSelector)
	if o.gpus != 0 {
		resources.GPU = cmp.Or(resources.GPU, &api.GPURequest{})
		resources.GPU.Count, resources.GPU.Share = &o.gpus, nil
	}
	if o.timeout != 0 {
		spec.Timeout = api.Duration(o.timeout.String())
	}
	for _, variable := range o.env {
		name, value, ok := strings.Cut(variable, "=")
		if !ok {
			return usagef("--env takes NAME=VALUE")
		}
		if spec.Env == nil {
			spec.Env = map[string]string{}
		}
		spec.Env[name] = value
	}
	return nil
}

func (a *app) run(ctx context.Context, c *client.Client, wanted *api.Workload, keep bool) error {
	// A closed terminal or pipe must not leave the work running either.
	ctx, stop := untilSignal(ctx, syscall.SIGHUP)
	defer stop()
	// A closed pipe shows as a failed write. Its signal says nothing, since a broken connection to a server raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	workload, err := c.Create(ctx, wanted)
	if client.IsOutcomeUnknown(err) {
		if workload, _ = c.Get[api.Workload](context.WithoutCancel(ctx), wanted.Namespace, wanted.Name); workload == nil {
			return fmt.Errorf("workload %s: %w", wanted.Name, err)
		}
	} else if err != nil {
		return err
	}
	if keep {
		a.progressf("%s created", refTo(workload))
	} else {
		defer a.deleteRun(ctx, c, workload)
	}
	ended, err := (&logPrinter{app: a, client: c}).followWorkload(ctx, workload, 0)
	if ctx.Err() != nil || errors.Is(err, errCannotPrint) && errors.Is(err, syscall.EPIPE) {
		return &exitError{code: exitInterrupted}
	} else if err != nil {
		return err
	}
	return ended.result()
}

func (a *app) deleteRun(ctx context.Context, c *client.Client, workload *api.Workload) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	same := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(workload.UID))}
	if err := c.Delete[api.Workload](ctx, workload.Namespace, workload.Name, same); err != nil && !apierrors.IsNotFound(err) {
		a.progressf("The workload may still exist: %v\nRemove it with `berth delete workload %s%s`.", err, workload.Name, inNamespace(workload.Namespace))
	}
}

// result has the exit code of the first index that failed for good.
func (e *ending) result() error {
	if e.status.Failed == 0 {
		return nil
	}
	for i, task := range e.tasks {
		status := task.Status
		if replaced(e.tasks, i) || status.Phase == api.PhaseSucceeded || status.Phase == api.PhaseCanceled || status.Phase == api.PhasePending {
			continue
		}
		code := exitFailed
		if status.ExitCode != nil && *status.ExitCode != 0 {
			code = int(*status.ExitCode)
		}
		return &exitError{code, errors.New(describeEnd(&task))}
	}
	return fmt.Errorf("%s failed: %s", count(e.status.Failed, "task"), conditionMessage(e.status.Conditions, api.ConditionFailed))
}
