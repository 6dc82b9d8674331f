package fsm

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// History is the kept links of a namespace's chain, oldest first.
func (v *View) History(namespace string) []api.Link {
	links := []api.Link{}
	for l := range v.links.values(api.Key(namespace, "")) {
		links = append(links, l.Link.Summary())
	}
	return links
}

func (v *View) baselineOf(namespace string) map[string][]byte {
	specs, prefix := map[string][]byte{}, api.Key(namespace, "")
	for key, spec := range v.baseline.scan(prefix, "") {
		specs[key[len(prefix):]] = spec
	}
	return specs
}

// specsAt replays a namespace's chain up to a version.
func (v *View) specsAt(namespace string, version uint64) (map[string][]byte, error) {
	if c := v.catalog(namespace); version < c.Baseline.Version || version > c.Head.Version {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("namespace %s keeps versions %d to %d of its catalog, and not %d", namespace, c.Baseline.Version, c.Head.Version, version))
	}
	specs := v.baselineOf(namespace)
	for l := range v.links.values(api.Key(namespace, "")) {
		if l.Link.Head.Version > version {
			break
		}
		for _, change := range l.Link.Changes {
			if specs[change.Workload] = change.Spec; change.Spec == nil {
				delete(specs, change.Workload)
			}
		}
	}
	return specs, nil
}

// planOf is the plan that brings back the catalog of an earlier version.
func (v *View) planOf(namespace string, version uint64) (plan []api.CommitWorkload, err error) {
	specs, err := v.specsAt(namespace, version)
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := decodeSpec(specs[name])
		spec.RestartToken = "" // going back past a restart is no reason for another
		plan = append(plan, api.CommitWorkload{Name: name, Spec: *spec})
	}
	return plan, err
}

// Link is the change that made this version, with its diffs.
func (v *View) Link(namespace string, version uint64) (api.Link, error) {
	l := v.links.get(linkKey(namespace, version))
	if l == nil {
		return api.Link{}, apierrors.NewBadRequest(fmt.Sprintf("namespace %s keeps no change with version %d", namespace, version))
	}
	link := l.Link.Summary()
	before, err := v.specsAt(namespace, version-1)
	for _, change := range l.Link.Changes {
		link.Diffs = append(link.Diffs, diffOf(authority.Edit{Workload: change.Workload, Before: before[change.Workload], After: change.Spec}))
	}
	return link, err
}

func diffOf(edit authority.Edit) api.Diff {
	return api.Diff{Workload: edit.Workload, Action: edit.Action(), Before: decodeSpec(edit.Before), After: decodeSpec(edit.After)}
}

// decodeSpec reads a spec that was checked when it was stored. Nil gives nil.
func decodeSpec(data []byte) *api.WorkloadSpec {
	if data == nil {
		return nil
	}
	spec := new(api.WorkloadSpec)
	_ = json.Unmarshal(data, spec)
	return spec
}

// Audit replays a namespace's chain against its live catalog and its Commits.
func (v *View) Audit(namespace string) api.Audit {
	c := v.catalog(namespace)
	chain := authority.Chain{
		Baseline: authority.Catalog{Head: c.Baseline, Specs: v.baselineOf(namespace)},
		Live:     authority.Catalog{Head: c.Head, Specs: map[string][]byte{}}, Sequence: v.index,
	}
	for w := range All[*Workload](v, namespace) {
		chain.Live.Specs[w.Meta.Name] = w.Body
	}
	for l := range v.links.values(api.Key(namespace, "")) {
		chain.Links = append(chain.Links, l.Link)
	}
	for commit := range All[*Commit](v, namespace) {
		if commit.Timeline.Committed() && len(commit.Changes) > 0 {
			chain.Anchors = append(chain.Anchors, v.anchorOf(commit))
		}
	}
	audit := api.Audit{From: c.Baseline.Version, Version: c.Head.Version, Digest: c.Head.Digest.String()}
	if err := chain.Audit(); err != nil {
		audit.Fault = err.Error()
	}
	return audit
}

func (v *View) anchorOf(c *Commit) authority.Anchor {
	tokens := map[string]string{} // a plan that names no restart token inherits the workload's
	if l := v.links.get(linkKey(c.Meta.Namespace, c.Head.Version)); l != nil {
		for _, change := range l.Link.Changes {
			if spec := decodeSpec(change.Spec); spec != nil {
				tokens[change.Workload] = spec.RestartToken
			}
		}
	}
	planned := map[string][]byte{}
	for _, entry := range c.Spec().Workloads {
		if entry.Spec.Default(); entry.Spec.RestartToken == "" {
			entry.Spec.RestartToken = tokens[entry.Name]
		}
		planned[entry.Name] = toJSON(&entry.Spec)
	}
	return authority.Anchor{
		Commit: c.Meta.Name, Head: c.Head, Leader: c.Leader, Timeline: c.Timeline, Roster: c.Roster, Receipts: c.Receipts, Planned: planned,
	}
}
