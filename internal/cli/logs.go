package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func (a *app) logsCommand() *cobra.Command {
	var options api.LogOptions
	cmd := &cobra.Command{
		Use:   "logs WORKLOAD|TASK",
		Short: "Print the output of a task, or of all of a workload's",
		Long: `Print the output of a task, or of all of a workload's, finished ones too.

When there are several tasks, each line starts with its task's name. -f on a workload
picks up new tasks, and ends when a Batch workload has finished or any is deleted.`,
		Example: "  berth logs web -f --tail 10\n  berth logs web-0-1f --previous",
		Args:    exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("tail") && options.TailLines == 0 {
				return usagef("--tail must be at least 1")
			}
			options.Follow = options.Follow && !options.Previous // an earlier attempt has ended
			return a.withClient(func(c *client.Client) error {
				ctx, stop := untilSignal(cmd.Context())
				defer stop()
				obj, err := a.findWorkloadOrTask(ctx, c, args[0])
				if err != nil {
					return err
				}
				printer := &logPrinter{app: a, client: c}
				if workload, whole := obj.(*api.Workload); !whole {
					err = printer.print(ctx, obj.(*api.Task), options)
				} else if options.Follow {
					var ended *ending
					if ended, err = printer.followWorkload(ctx, workload, options.TailLines); err == nil && ended.result() != nil {
						a.progressf("%v", ended.result()) // a task that could not start has no output to say so
					}
				} else {
					err = printer.printWorkload(ctx, workload, options)
				}
				if errors.Is(err, errWorkloadDeleted) {
					a.progressf("Workload %s was deleted.", obj.GetName())
					return nil
				}
				return unlessEnded(ctx, err)
			})
		},
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "wait for more")
	cmd.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the attempt before the latest")
	cmd.Flags().Int64Var(&options.TailLines, "tail", 0, "start this many lines from the end of each task's output (default all)")
	return cmd
}

func (p *logPrinter) printWorkload(ctx context.Context, workload *api.Workload, options api.LogOptions) (failures error) {
	tasks, err := tasksOf(ctx, p.client, workload)
	if err != nil {
		return err
	}
	tasks = slices.DeleteFunc(tasks, func(task api.Task) bool {
		return task.Status.Attempt == 0 || options.Previous && task.Status.Attempt == 1
	})
	if len(tasks) == 0 && options.Previous {
		return fmt.Errorf("no task of %s has had an earlier attempt; without --previous, replaced tasks are printed too", workload.Name)
	} else if len(tasks) == 0 {
		p.app.progressf("No task of %s has started; see `berth why %[1]s%s`.", workload.Name, inNamespace(workload.Namespace))
	}
	p.prefixed.Store(len(tasks) > 1)
	for i := range tasks {
		// The output of a replaced task may have gone with its node. That must not hide the rest.
		if err := p.print(ctx, &tasks[i], options); err != nil && len(tasks) > 1 && tasks[i].Spec.Stop != "" {
			p.app.progressf("%v", err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
