package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/placement"
)

func (a *app) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "why WORKLOAD|TASK",
		Short:   "Say why work waits, or why it runs where it does",
		Example: "  berth why web\n  berth why web-0-1f",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withClient(func(c *client.Client) error {
				obj, err := a.findWorkloadOrTask(cmd.Context(), c, args[0])
				if err != nil {
					return err
				}
				explanation, err := c.Why(cmd.Context(), client.KindOf(obj), obj.GetNamespace(), obj.GetName())
				if err != nil {
					return err
				}
				if a.structured() {
					return a.printData(explanation)
				}
				return a.printExplanation(explanation)
			})
		},
	}
}

func (a *app) printExplanation(e *api.Explanation) error {
	summary := e.Summary
	if start, found := strings.CutSuffix(summary, placement.Describe(e.Waiting)); found && e.Waiting != nil {
		summary = start + "no node takes " + count(e.Waiting.Tasks, "task") + "." // the rest follows in full
	}
	a.printf("%s", summary)
	if s := e.Waiting; s != nil {
		a.printf("")
		if len(s.Constraints) > 0 {
			t := newTable(a.stdout)
			t.row("CONSTRAINT", "FAILS ON", "NODES")
			for _, c := range s.Constraints {
				names := strings.Join(c.Examples, ", ")
				if more := c.Nodes - len(c.Examples); more > 0 {
					names += fmt.Sprintf(" and %d more", more)
				}
				t.row(c.Constraint, fmt.Sprintf("%d of %d", c.Nodes, s.Nodes), names)
			}
			if err := t.Flush(); err != nil {
				return err
			}
			a.printf("")
		}
		if s.Nodes == 0 {
			s.Note = cmp.Or(s.Note, "there are no nodes")
		}
		a.printCauses("", s.NearestMiss, s.Note)
	}
	for _, choice := range e.Placed {
		against := ""
		if choice.RunnerUp != "" {
			against = " (the best other node is " + choice.RunnerUp + ")"
		}
		a.printf("\n%s is on %s%s:", cmp.Or(choice.Task, fmt.Sprint("Index ", choice.Index)), choice.Node, against)
		for _, reason := range choice.Reasons {
			a.printf("  - %s", escape(reason))
		}
	}
	return nil
}

func (a *app) printCauses(indent, nearestMiss, note string) {
	if nearestMiss != "" {
		a.printf("%sNearest miss: %s.", indent, escape(nearestMiss))
	}
	if note != "" {
		a.printf("%sNote: %s.", indent, escape(note))
	}
}
