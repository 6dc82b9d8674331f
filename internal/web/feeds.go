package web

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	defaultRows = 50
	maxRows     = 2000
)

var feeds = map[string]feed{
	"status":     statusFeed,
	"namespaces": namespacesFeed,
	"usage":      usageFeed,
	"node":       nodeFeed,
	"workloads":  workloadsFeed,
	"workload":   workloadFeed,
	"why":        whyFeed,
	"tasks":      tasksFeed,
	"events":     eventsFeed,
	"commits":    commitsFeed,
	"history":    historyFeed,
	"diffs":      diffsFeed,
}

// scope is what a page is about. An empty namespace stands for all.
type scope struct {
	namespace, workload, node, commit string
	// search is part of a name, phase that of the tasks to list, and eventType that of the events.
	search, phase, eventType string
	rows                     int
	version                  uint64
}

func scopeOf(query url.Values) scope {
	rows, _ := strconv.Atoi(query.Get("rows")) // anything but a number leaves the default
	version, _ := strconv.ParseUint(query.Get("version"), 10, 64)
	return scope{
		namespace: query.Get("namespace"), workload: query.Get("workload"), node: query.Get("node"), commit: query.Get("commit"),
		search: query.Get("search"), phase: query.Get("phase"), eventType: query.Get("type"),
		rows: min(max(rows, defaultRows), maxRows), version: version,
	}
}

// selecting requires each field that is given a value to have it.
func selecting(set fields.Set) client.ListOptions {
	var terms []fields.Selector
	for field, value := range set {
		if value != "" {
			terms = append(terms, fields.OneTermEqualSelector(field, value))
		}
	}
	return client.ListOptions{FieldSelector: fields.AndSelectors(terms...).String()}
}

// page is the start of a list.
type page[T any] struct {
	Items []T  `json:"items"`
	More  bool `json:"more"`
}

func pageOf[T any](all []T, rows int) page[T] {
	return page[T]{append([]T{}, all[:min(len(all), rows)]...), len(all) > rows}
}

// listed returns the selected objects, and the source of their changes.
func listed[T client.Resource](ctx context.Context, c *client.Client, kind api.Kind, namespace string, options client.ListOptions) ([]T, []source, error) {
	list, err := c.List[T](ctx, namespace, options)
	if err != nil {
		return nil, nil, err
	}
	return list.Items, []source{watching(kind, namespace, options, list.ResourceVersion)}, nil
}

func statusFeed(ctx context.Context, c *client.Client, _ scope) (snapshot, error) {
	status, err := c.Status(ctx)
	return snapshot{data: status}, err
}

func namespacesFeed(ctx context.Context, c *client.Client, _ scope) (snapshot, error) {
	namespaces, sources, err := listed[api.Namespace](ctx, c, api.KindNamespace, "", client.ListOptions{})
	var names []string
	for _, namespace := range namespaces {
		names = append(names, namespace.Name)
	}
	return snapshot{names, sources}, err
}

func usageFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	usage, err := c.Usage(ctx)
	if err != nil {
		return snapshot{}, err
	}
	nodes := slices.DeleteFunc(usage.Items, func(n api.NodeUsage) bool { return s.node != "" && n.Name != s.node })
	return snapshot{nodes, []source{
		watching(api.KindNode, "", selecting(fields.Set{"metadata.name": s.node}), usage.ResourceVersion),
		watching(api.KindTask, "", selecting(fields.Set{"spec.node": s.node}), usage.ResourceVersion),
	}}, nil
}

// nodeFeed, like workloadFeed, has no data while there is no such object.
func nodeFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	nodes, sources, err := listed[api.Node](ctx, c, api.KindNode, "", client.Named(s.node))
	if len(nodes) == 0 {
		return snapshot{sources: sources}, err
	}
	return snapshot{nodes[0], sources}, nil
}

type workloadDetail struct {
	api.Workload
	YAML string `json:"yaml"`
}

func workloadFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	workloads, sources, err := listed[api.Workload](ctx, c, api.KindWorkload, s.namespace, client.Named(s.workload))
	if len(workloads) == 0 {
		return snapshot{sources: sources}, err
	}
	text, err := yaml.Marshal(workloads[0].Spec)
	return snapshot{workloadDetail{workloads[0], string(text)}, sources}, err
}

func whyFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	workloads, sources, err := listed[api.Workload](ctx, c, api.KindWorkload, s.namespace, client.Named(s.workload))
	if len(workloads) == 0 {
		return snapshot{sources: sources}, err
	}
	explanation, err := c.Why(ctx, api.KindWorkload, s.namespace, s.workload)
	return snapshot{explanation, sources}, err
}

type event struct {
	Namespace string      `json:"namespace"`
	Kind      string      `json:"kind"`
	Name      string      `json:"name"`
	Type      string      `json:"type"`
	Reason    string      `json:"reason"`
	Message   string      `json:"message"`
	Count     int32       `json:"count"`
	Time      metav1.Time `json:"time"`
}

func eventsFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	about := fields.Set{"involvedObject.name": cmp.Or(s.workload, s.node), "type": s.eventType}
	if s.workload != "" {
		about["involvedObject.kind"] = string(api.KindWorkload)
	} else if s.node != "" {
		about["involvedObject.kind"] = string(api.KindNode)
	}
	all, sources, err := listed[api.Event](ctx, c, api.KindEvent, s.namespace, selecting(about))
	var events []event
	for _, e := range slices.Backward(all) {
		events = append(events, event{e.Namespace, e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Type, e.Reason, e.Message, e.Count, e.LastTimestamp})
	}
	return snapshot{pageOf(events, s.rows), sources}, err
}

// commitsFeed is newest first, and leaves out the plans, which can be large.
func commitsFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	commits, sources, err := listed[api.Commit](ctx, c, api.KindCommit, s.namespace, selecting(fields.Set{"metadata.name": s.commit}))
	for i := range commits {
		commits[i].Spec.Workloads = nil
	}
	slices.SortStableFunc(commits, func(a, b api.Commit) int { return submitted(&b).Compare(submitted(&a)) })
	return snapshot{pageOf(commits, s.rows), sources}, err
}

// submitted is finer than the time of creation, which is in seconds.
func submitted(commit *api.Commit) time.Time {
	if timeline := commit.Status.Timeline; len(timeline) > 0 {
		return timeline[0].Time.Time
	}
	return commit.CreationTimestamp.Time
}

// historyFeed is newest first.
func historyFeed(ctx context.Context, c *client.Client, s scope) (snapshot, error) {
	links, err := c.History(ctx, s.namespace)
	if err != nil {
		return snapshot{}, err
	}
	slices.Reverse(links.Items)
	return snapshot{pageOf(links.Items, s.rows), []source{watching(api.KindWorkload, s.namespace, client.ListOptions{}, links.ResourceVersion)}}, nil
}
