package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

const (
	maxDescribedTasks  = 50
	maxDescribedErrors = 3
)

func (d description) workload(ctx context.Context, workload *api.Workload) error {
	status := workload.Status
	d.field("Generation", workload.Generation)
	d.field("Tasks", fmt.Sprintf("%d wanted, %d live, %d up to date, %d ready, %d succeeded, %d failed",
		status.Desired, status.Replicas, status.Updated, status.Ready, status.Succeeded, status.Failed))
	if status.LastScheduleTime != nil {
		d.field("Last run", when(status.LastScheduleTime.Time))
	}
	for _, binding := range status.Bindings[:min(len(status.Bindings), maxDescribedTasks)] {
		d.field(fmt.Sprint("Index ", binding.Index), "bound to "+binding.Node)
	}
	spec := workload.Spec
	spec.Files = map[string]string{}
	for name, content := range workload.Spec.Files {
		spec.Files[name] = "(" + count(len(content), "byte") + ")"
	}
	text, err := yaml.Marshal(spec)
	if err != nil {
		return err
	}
	d.heading("Spec")
	for line := range strings.Lines(string(text)) {
		d.indented(strings.TrimSuffix(line, "\n"))
	}
	d.conditions(status.Conditions)
	tasks, err := tasksOf(ctx, d.client, workload)
	if len(tasks) > 0 {
		d.tasks(tasks)
		d.lastErrors(tasks)
	}
	return err
}

func (d description) tasks(tasks []api.Task) {
	d.heading("Tasks")
	d.indented("NAME", "NODE", "PHASE", "READY", "ATTEMPT", "CREATED")
	for _, task := range tasks[:min(len(tasks), maxDescribedTasks)] {
		ready := "no"
		if meta.IsStatusConditionTrue(task.Status.Conditions, api.ConditionReady) {
			ready = "yes"
		}
		d.indented(task.Name, task.Spec.Node, phaseOf(&task), ready, task.Status.Attempt, ago(task.CreationTimestamp.Time))
	}
	if more := len(tasks) - maxDescribedTasks; more > 0 {
		d.indented(fmt.Sprintf("and %d more: berth get tasks -l %s=%s%s", more, api.WorkloadLabel, tasks[0].Spec.Workload, inNamespace(tasks[0].Namespace)))
	}
}

func phaseOf(task *api.Task) string {
	if refusal := refusalOf(task); refusal != nil {
		return "refused:" + refusal.Reason
	}
	if task.Spec.Stop != "" {
		return fmt.Sprintf("%s (%s)", task.Status.Phase, task.Spec.Stop)
	}
	return string(task.Status.Phase)
}

func (d description) lastErrors(tasks []api.Task) {
	tasks = slices.DeleteFunc(tasks, func(task api.Task) bool {
		return refusalOf(&task) == nil && (task.Status.Error == "" || task.Status.Phase == api.PhaseCanceled && task.Spec.Stop != "")
	})
	slices.SortFunc(tasks, func(a, b api.Task) int { return cmp.Compare(b.Spec.FencingToken, a.Spec.FencingToken) })
	for i, task := range tasks[:min(len(tasks), maxDescribedErrors)] {
		if i == 0 {
			d.heading("Last errors")
		}
		d.failure(&task)
	}
}

func (d description) failure(task *api.Task) {
	for line := range strings.SplitSeq(describeEnd(task)+quoteOutput(task), "\n") {
		d.indented(line)
	}
}

func (d description) task(task *api.Task) {
	spec, status := task.Spec, task.Status
	d.field("Workload", fmt.Sprintf("%s, index %d, generation %d", spec.Workload, spec.Index, spec.WorkloadGeneration))
	d.field("Node", spec.Node)
	d.field("Address", spec.Address)
	d.field("Holds", describeBinding(spec.Binding))
	d.field("Fencing token", spec.FencingToken)
	d.field("Phase", phaseOf(task))
	d.field("Attempt", status.Attempt)
	if status.PID != 0 {
		d.field("PID", status.PID)
	}
	if status.ExitCode != nil {
		d.field("Exit code", *status.ExitCode)
	}
	if status.FinishedAt != nil {
		d.field("Finished", when(status.FinishedAt.Time))
	}
	d.conditions(status.Conditions)
	if status.Error != "" {
		d.heading("Last error")
		d.failure(task)
	}
}

func describeBinding(binding api.Binding) string {
	var parts []string
	for _, index := range binding.GPUs {
		parts = append(parts, fmt.Sprint("GPU ", index))
	}
	for _, name := range slices.Sorted(maps.Keys(binding.Ports)) {
		parts = append(parts, fmt.Sprintf("port %s=%d", name, binding.Ports[name]))
	}
	for _, device := range binding.Devices {
		parts = append(parts, fmt.Sprint(device.Count, " ", describeDevice(device.Name, device.Attributes)))
	}
	return strings.Join(parts, ", ")
}

func describeDevice(name string, attributes map[string]string) string {
	if len(attributes) == 0 {
		return name
	}
	return name + " (" + pairs(attributes) + ")"
}
