package web

import (
	"context"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/display"
)

const (
	maxDiffs     = 200
	maxDiffLines = 1000
)

// diff is the change to one workload's spec, as the lines of a unified diff of its YAML.
type diff struct {
	Workload string       `json:"workload"`
	Action   api.Action   `json:"action"`
	Lines    page[string] `json:"lines"`
}

func diffsOf(changes []api.Diff) page[diff] {
	shown := pageOf(changes, maxDiffs)
	diffs := page[diff]{Items: []diff{}, More: shown.More}
	for _, change := range shown.Items {
		lines := strings.Split(strings.TrimSuffix(display.Diff(change), "\n"), "\n")
		diffs.Items = append(diffs.Items, diff{change.Workload, change.Action, pageOf(lines, maxDiffLines)})
	}
	return diffs
}

type versionDiffs struct {
	Version uint64     `json:"version"`
	Diffs   page[diff] `json:"diffs"`
}

// diffsFeed shows one version or, if none is named, the latest.
func diffsFeed(ctx context.Context, c *client.Client, s scope) (latest snapshot, err error) {
	if s.version == 0 {
		links, err := c.History(ctx, s.namespace)
		if err != nil {
			return latest, err
		}
		latest.sources = []source{watching(api.KindWorkload, s.namespace, client.ListOptions{}, links.ResourceVersion)}
		if len(links.Items) == 0 {
			return latest, nil
		}
		s.version = links.Items[len(links.Items)-1].Version
	}
	link, err := c.Link(ctx, s.namespace, s.version)
	if err == nil {
		latest.data = versionDiffs{s.version, diffsOf(link.Diffs)}
	}
	return latest, err
}
