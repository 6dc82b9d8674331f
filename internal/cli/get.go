package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"berth.dev/berth/client"
)

func (a *app) getCommand() *cobra.Command {
	var s selection
	var watch, noHeaders bool
	cmd := &cobra.Command{
		Use:   "get KIND[,KIND...] [NAME...] | KIND/NAME...",
		Short: "List objects, or watch them",
		Long:  "List objects, or watch them.\n\nThe kinds are workloads (wl), tasks, commits, nodes, revocations, namespaces, secrets and events.",
		Example: `  berth get workloads,tasks
  berth get tasks -l berth.dev/workload=web -w
  berth get node n1 -o yaml`,
		Args: s.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if watch && len(s.refs) > 1 {
				return usagef("--watch follows one kind or one object")
			}
			return a.withClient(func(c *client.Client) error {
				printer := &tablePrinter{app: a, selection: &s, noHeaders: noHeaders}
				asObjects := a.structured() || a.output == formatName
				var err error
				switch {
				case watch:
					err = a.watch(cmd.Context(), c, printer, asObjects)
				case asObjects:
					err = a.getObjects(cmd.Context(), c, &s)
				default:
					err = printer.get(cmd.Context(), c)
				}
				return withTasksAdvice(cmd.Context(), c, s.refs, err)
			})
		},
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on to print each change")
	cmd.Flags().BoolVar(&noHeaders, "no-headers", false, "leave out the names of the columns")
	return cmd
}

func (a *app) getObjects(ctx context.Context, c *client.Client, s *selection) error {
	list, err := a.fetch(ctx, c, s)
	switch {
	case list == nil:
	case a.output == formatName:
		for _, obj := range list.Items {
			a.printf("%s", refTo(obj))
		}
	case s.named() && len(s.refs) == 1:
		return a.printData(list.Items[0])
	default:
		return errors.Join(err, a.printData(list))
	}
	return err
}

func (a *app) watch(ctx context.Context, c *client.Client, printer *tablePrinter, asObjects bool) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	r, options := a.targets(printer.selection)[0], printer.selection.options
	if r.name != "" {
		if _, err := c.GetObject(ctx, r.kind, r.namespace, r.name); err != nil {
			return err
		}
		options = client.Named(r.name)
	}
	if !asObjects {
		return unlessEnded(ctx, printer.watch(ctx, c, r, options))
	}
	for event, err := range c.WatchObjects(ctx, r.kind, r.namespace, options) {
		switch {
		case err != nil, event.Type == client.Synced:
		case a.structured():
			err = a.printStreamed(event.Object)
		default:
			a.printf("%s", refTo(event.Object))
		}
		if err != nil {
			return unlessEnded(ctx, err)
		}
	}
	return nil
}

// unlessEnded drops the error of a command that runs until it is interrupted, if it was.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
