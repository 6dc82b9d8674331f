package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/display"
)

// tasksOf lists a workload's tasks by index, the oldest first.
func tasksOf(ctx context.Context, c *client.Client, workload *api.Workload) ([]api.Task, error) {
	list, err := c.List[api.Task](ctx, workload.Namespace, client.OfWorkload(workload.Name))
	if err != nil {
		return nil, err
	}
	tasks := slices.DeleteFunc(list.Items, func(task api.Task) bool { return !owns(workload, &task) })
	slices.SortFunc(tasks, func(a, b api.Task) int {
		return cmp.Or(cmp.Compare(a.Spec.Index, b.Spec.Index), cmp.Compare(a.Spec.FencingToken, b.Spec.FencingToken))
	})
	return tasks, nil
}

// owns is false for the tasks of an earlier workload of the same name, which may still be stopping.
func owns(workload *api.Workload, task *api.Task) bool {
	return len(task.OwnerReferences) == 0 || task.OwnerReferences[0].UID == workload.UID
}

// replaced reports whether a later task has the index of this one, in a list from tasksOf.
func replaced(tasks []api.Task, i int) bool {
	return i+1 < len(tasks) && tasks[i+1].Spec.Index == tasks[i].Spec.Index
}

// describeUnready is empty unless a running task's probe has said why it fails.
func describeUnready(task *api.Task) string {
	ready := meta.FindStatusCondition(task.Status.Conditions, api.ConditionReady)
	if task.Status.Phase != api.PhaseRunning || ready == nil || ready.Status != metav1.ConditionFalse || ready.Message == "" {
		return ""
	}
	return fmt.Sprintf("task %s on %s is not ready: %s", task.Name, task.Spec.Node, display.Line(ready.Message))
}

// conditionMessage is empty unless the condition holds.
func conditionMessage(conditions []metav1.Condition, kind string) string {
	if condition := meta.FindStatusCondition(conditions, kind); condition != nil && condition.Status == metav1.ConditionTrue {
		return condition.Message
	}
	return ""
}

// describeEnd says in one line how a task's latest attempt ended, or why its node refused it.
func describeEnd(task *api.Task) string {
	status := task.Status
	where := fmt.Sprintf("task %s on %s", task.Name, task.Spec.Node)
	if refusal := refusalOf(task); refusal != nil {
		return fmt.Sprintf("%s was refused (%s): %s", where, refusal.Reason, display.Line(refusal.Message))
	}
	cause := display.Line(status.Error)
	if cause == "" && status.ExitCode != nil {
		cause = fmt.Sprint("exit code ", *status.ExitCode)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s, attempt %d, %s: %s", where, status.Attempt, status.Phase, cause), ": ")
}

func refusalOf(task *api.Task) *metav1.Condition {
	if meta.IsStatusConditionFalse(task.Status.Conditions, api.ConditionReconciled) {
		return meta.FindStatusCondition(task.Status.Conditions, api.ConditionReconciled)
	}
	return nil
}

// quoteOutput is a failed attempt's last lines, each on a new line and marked as the task's own.
func quoteOutput(task *api.Task) string {
	var quoted strings.Builder
	for line := range strings.Lines(task.Status.Output) {
		quoted.WriteString("\n  | " + display.Line(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
	}
	return quoted.String()
}
