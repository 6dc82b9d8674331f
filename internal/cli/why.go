package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/display"
	"berth.dev/berth/placement"
)

func (a *app) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "why WORKLOAD|TASK",
		Short:   "Say why work waits, or why it runs where it does",
		Example: "  berth why web\n  berth why web-0-1f",
		Args:    exactly(1),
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
				troubles, err := troublesOf(cmd.Context(), c, obj)
				if workload, ok := obj.(*api.Workload); ok && prerequisiteOf(workload) != "" {
					troubles = append(troubles, explainPrerequisite(cmd.Context(), c, workload)...)
				}
				return errors.Join(a.printExplanation(explanation, troubles), err)
			})
		},
	}
}

// maxTroubles is how many tasks or workloads a command describes as the cause of a wait.
const maxTroubles = 5

// troublesOf says what is wrong with tasks that have a node, and are not ready or have failed.
func troublesOf(ctx context.Context, c *client.Client, obj api.Object) (troubles []string, err error) {
	var tasks []api.Task
	switch obj := obj.(type) {
	case *api.Task:
		tasks = []api.Task{*obj}
	case *api.Workload:
		if obj.Status.Ready < obj.Status.Replicas || obj.Status.Failed > 0 {
			tasks, err = tasksOf(ctx, c, obj)
		}
	}
	for i, task := range tasks {
		_, whole := obj.(*api.Workload)
		if replaced(tasks, i) || whole && task.Spec.Stop != "" {
			continue
		}
		if unready := describeUnready(&task); task.Status.Error != "" {
			troubles = append(troubles, describeEnd(&task)+quoteOutput(&task))
		} else if unready != "" {
			troubles = append(troubles, unready)
		}
	}
	if more := len(troubles) - maxTroubles; more > 0 {
		troubles = append(troubles[:maxTroubles], fmt.Sprintf("and %d more", more))
	}
	return troubles, err
}

// prerequisiteOf names the workload in `after` that holds this one up, if one does and it exists.
func prerequisiteOf(workload *api.Workload) string {
	waiting := conditionMessage(workload.Status.Conditions, api.ConditionWaiting)
	for _, name := range workload.Spec.After {
		if state, found := strings.CutPrefix(waiting, "it starts after "+name+", "); found && state != "which does not exist" {
			return name
		}
	}
	return ""
}

// explainPrerequisite says where to look, and then the first trouble of the prerequisite, if one can be read.
func explainPrerequisite(ctx context.Context, c *client.Client, workload *api.Workload) []string {
	name := prerequisiteOf(workload)
	lines := []string{fmt.Sprintf("%s waits for %s: see `berth why %[2]s%s`", workload.Name, name, inNamespace(workload.Namespace))}
	if first, err := c.Get[api.Workload](ctx, workload.Namespace, name); err == nil {
		if troubles, _ := troublesOf(ctx, c, first); len(troubles) > 0 {
			lines = append(lines, name+": "+troubles[0])
		}
	}
	return lines
}

// printExplanation puts the causes first: what is wrong with tasks, then what keeps others from a node.
func (a *app) printExplanation(e *api.Explanation, troubles []string) error {
	summary := e.Summary
	if start, found := strings.CutSuffix(summary, placement.Describe(e.Waiting)); found && e.Waiting != nil {
		summary = start + "no node takes " + count(e.Waiting.Tasks, "task") + "." // the rest follows in full
	}
	a.printf("%s", strings.Join(append(troubles, summary), "\n\n"))
	if e.Waiting != nil {
		if err := a.printShortfall(e.Waiting); err != nil {
			return err
		}
	}
	for _, choice := range e.Placed {
		against := ""
		if choice.RunnerUp != "" {
			against = " (the best other node is " + choice.RunnerUp + ")"
		}
		a.printf("\n%s is on %s%s:", cmp.Or(choice.Task, fmt.Sprint("Index ", choice.Index)), choice.Node, against)
		for _, reason := range choice.Reasons {
			a.printf("  - %s", display.Line(reason))
		}
	}
	return nil
}

func (a *app) printShortfall(s *api.Shortfall) error {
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
		t.row()
		if err := t.Flush(); err != nil {
			return err
		}
	}
	if s.Nodes == 0 {
		s.Note = cmp.Or(s.Note, "there are no nodes")
	}
	a.printCauses("", s.NearestMiss, s.Note)
	if advice := pinningAdvice(s.NearestMiss); advice != "" {
		a.printf("%s.", advice)
	}
	return nil
}

func (a *app) printCauses(indent, nearestMiss, note string) {
	if nearestMiss != "" {
		a.printf("%sNearest miss: %s.", indent, display.Line(nearestMiss))
	}
	if note != "" {
		a.printf("%sNote: %s.", indent, display.Line(note))
	}
}
