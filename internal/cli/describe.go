package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	maxDescribedTasks  = 50
	maxDescribedErrors = 3
	maxDescribedEvents = 30
)

func (a *app) describeCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:     "describe KIND [NAME...] | KIND/NAME...",
		Short:   "Show objects in full, with what happened to them",
		Example: "  berth describe workload web\n  berth describe node n1",
		Args:    s.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withClient(func(c *client.Client) error {
				if a.structured() || a.output == formatName {
					return a.getObjects(cmd.Context(), c, &s)
				}
				list, missing := a.fetch(cmd.Context(), c, &s)
				if list == nil {
					return missing
				}
				if len(list.Items) == 0 {
					a.progressNone(s.refs[0])
				}
				for i, obj := range list.Items {
					d := description{table: newTable(a.stdout), app: a, client: c}
					if i > 0 {
						d.row()
					}
					if err := errors.Join(d.object(cmd.Context(), obj), d.Flush()); err != nil {
						return err
					}
				}
				return missing
			})
		},
	}
	s.addFlags(cmd)
	return cmd
}

// description is the text about one object.
type description struct {
	table
	app    *app
	client *client.Client
}

// field prints a labelled value, unless it is empty.
func (d description) field(label string, value any) {
	if text := fmt.Sprint(value); text != "" {
		d.row(label+":", text)
	}
}

func (d description) heading(title string) {
	d.row()
	d.row(title + ":")
}

func (d description) indented(first any, rest ...any) {
	d.row(append([]any{fmt.Sprint("  ", first)}, rest...)...)
}

func ago(t time.Time) string { return duration.HumanDuration(time.Since(t)) + " ago" }

func when(t time.Time) string { return fmt.Sprintf("%s (%s)", t.UTC().Format(time.RFC3339), ago(t)) }

func pairs[V any](m map[string]V) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		texts = append(texts, fmt.Sprintf("%s=%.200s", key, fmt.Sprint(m[key])))
	}
	return strings.Join(texts, ", ")
}

func (d description) object(ctx context.Context, obj api.Object) (err error) {
	d.field("Name", obj.GetName())
	d.field("Namespace", obj.GetNamespace())
	d.field("Labels", pairs(obj.GetLabels()))
	if _, secret := obj.(*api.Secret); !secret { // kubectl copies a Secret's data into an annotation
		annotations := maps.Clone(obj.GetAnnotations())
		delete(annotations, api.AppliedAnnotation)
		d.field("Annotations", pairs(annotations))
	}
	d.field("Created", when(obj.GetCreationTimestamp().Time))
	if since := obj.GetDeletionTimestamp(); since != nil {
		d.field("Deleting since", when(since.Time))
		d.field("Finalizers", strings.Join(obj.GetFinalizers(), ", "))
	}
	switch obj := obj.(type) {
	case *api.Workload:
		err = d.workload(ctx, obj)
	case *api.Node:
		err = d.node(ctx, obj)
	case *api.Task:
		d.task(obj)
	case *api.Commit:
		d.commit(obj)
	case *api.Revocation:
		d.field("Type", obj.Spec.Type)
		d.field("Value", obj.Spec.Value)
	case *api.Namespace:
		d.field("Phase", obj.Status.Phase)
	case *api.Secret:
		d.heading("Data")
		for _, key := range slices.Sorted(maps.Keys(obj.Data)) {
			d.indented(key, count(len(obj.Data[key]), "byte"))
		}
	case *api.Event:
		d.field("About", obj.InvolvedObject.Kind+" "+obj.InvolvedObject.Name)
		d.field("Reason", obj.Reason)
		d.field("Message", obj.Message)
		return nil
	}
	if err != nil {
		return err
	}
	return d.events(ctx, refTo(obj))
}

func (d description) conditions(conditions []metav1.Condition) {
	if len(conditions) == 0 {
		return
	}
	d.heading("Conditions")
	d.indented("TYPE", "STATUS", "REASON", "MESSAGE")
	for _, c := range conditions {
		d.indented(c.Type, c.Status, c.Reason, c.Message)
	}
}

func (d description) events(ctx context.Context, about ref) error {
	selector := fields.Set{"involvedObject.kind": string(about.kind), "involvedObject.name": about.name}
	list, err := d.client.List[api.Event](ctx, about.namespace, client.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return err
	}
	d.heading("Events")
	events := list.Items
	if len(events) == 0 {
		d.indented("none")
		return nil
	}
	slices.SortStableFunc(events, func(a, b api.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	d.indented("WHEN", "TYPE", "REASON", "MESSAGE")
	for _, event := range events[max(0, len(events)-maxDescribedEvents):] {
		last := ago(event.LastTimestamp.Time)
		if event.Count > 1 {
			last += fmt.Sprintf(" (x%d)", event.Count)
		}
		d.indented(last, event.Type, event.Reason, event.Message)
	}
	return nil
}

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

func (d description) commit(commit *api.Commit) {
	status := commit.Status
	d.field("Phase", status.Phase)
	d.field("Reason", status.Reason)
	d.field("Message", status.Message)
	if status.Version != 0 {
		d.field("Version", status.Version)
	}
	d.field("Changes", d.app.listChanges(status.Changes))
	d.heading("Timeline")
	for _, step := range status.Timeline {
		d.indented(step.Phase, "+"+step.Time.Sub(status.Timeline[0].Time.Time).Round(time.Millisecond).String())
	}
}
