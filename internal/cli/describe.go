package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const maxDescribedEvents = 30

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

func (d description) commit(commit *api.Commit) {
	status := commit.Status
	d.field("Phase", status.Phase)
	d.field("Reason", status.Reason)
	d.field("Message", plainWords(status.Message))
	if status.Version != 0 {
		d.field("Version", status.Version)
	}
	d.field("Changes", d.app.listChanges(status.Changes))
	d.heading("Timeline")
	for _, step := range status.Timeline {
		d.indented(step.Phase, "+"+step.Time.Sub(status.Timeline[0].Time.Time).Round(time.Millisecond).String())
	}
}
