package client

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/fields"

	"berth.dev/berth/api"
)

// Named selects the object with this name.
func Named(name string) ListOptions { return withField("metadata.name", name) }

// OfWorkload selects the tasks of a workload.
func OfWorkload(workload string) ListOptions { return withField("spec.workload", workload) }

// OnNode selects the tasks on a node.
func OnNode(node string) ListOptions { return withField("spec.node", node) }

func withField(field, value string) ListOptions {
	return ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
}

// Endpoints returns the addresses of a workload's ready tasks, by index and port name.
func (c *Client) Endpoints(ctx context.Context, namespace, workload string) ([]api.Endpoint, error) {
	tasks, err := c.List[api.Task](ctx, cmp.Or(namespace, c.Namespace()), OfWorkload(workload))
	if err != nil {
		return nil, err
	}
	byTask := map[string][]api.Endpoint{}
	for i, task := range tasks.Items {
		byTask[task.Name] = tasks.Items[i].Endpoints()
	}
	if len(byTask) == 0 {
		if _, err := c.Get[api.Workload](ctx, namespace, workload); err != nil {
			return nil, err
		}
	}
	return ordered(byTask), nil
}

// WatchEndpoints yields a workload's endpoints at once, and again whenever they change.
// A workload that does not exist has none. It resumes and ends as Watch does.
func (c *Client) WatchEndpoints(ctx context.Context, namespace, workload string) iter.Seq2[[]api.Endpoint, error] {
	return func(yield func([]api.Endpoint, error) bool) {
		byTask := map[string][]api.Endpoint{}
		synced := false
		for event, err := range c.Watch[api.Task](ctx, cmp.Or(namespace, c.Namespace()), OfWorkload(workload)) {
			if err != nil {
				yield(nil, err)
				return
			}
			var changed bool
			switch task := event.Object; event.Type {
			case Synced:
				changed, synced = !synced, true
			case Deleted:
				changed = len(byTask[task.Name]) > 0
				delete(byTask, task.Name)
			default:
				now := task.Endpoints()
				changed = !slices.Equal(byTask[task.Name], now)
				byTask[task.Name] = now
			}
			if synced && changed && !yield(ordered(byTask), nil) {
				return
			}
		}
	}
}

func ordered(byTask map[string][]api.Endpoint) []api.Endpoint {
	all := []api.Endpoint{}
	for _, endpoints := range byTask {
		all = append(all, endpoints...)
	}
	api.SortEndpoints(all)
	return all
}
