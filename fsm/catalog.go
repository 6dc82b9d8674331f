package fsm

import (
	"fmt"
	"maps"
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
)

// catalog is the bookkeeping of one namespace's chain and Commits.
type catalog struct {
	Namespace string         `msgpack:"namespace"`
	Head      authority.Head `msgpack:"head"`
	Baseline  authority.Head `msgpack:"baseline"`
	// Planned names the Commits that wait for their append, oldest first. The first holds the catalog.
	Planned []string `msgpack:"planned"`
	// Finished names the finished Commits that are kept, oldest first.
	Finished []string `msgpack:"finished"`
}

type storedLink struct {
	Namespace string          `msgpack:"namespace"`
	Link      *authority.Link `msgpack:"link"`
}

func linkKey(namespace string, version uint64) string {
	return fmt.Sprintf("%s/%016x", namespace, version)
}

// catalog returns a copy, which setCatalog stores.
func (v *View) catalog(namespace string) catalog {
	if c := v.catalogs.get(namespace); c != nil {
		return *c
	}
	return catalog{Namespace: namespace}
}

func (d *draft) setCatalog(c catalog) { d.catalogs.set(c.Namespace, &c) }

func (d *draft) checkNotHeld(workload *Meta) error {
	if planned := d.catalog(workload.Namespace).Planned; len(planned) > 0 {
		return conflict(api.KindWorkload, workload.Name, fmt.Errorf("commit %s holds the catalog; try again when it is committed", planned[0]))
	}
	return nil
}

// appendLink adds a link, and folds the oldest into the baseline once the chain is full.
func (d *draft) appendLink(namespace string, edits []authority.Edit, user, commit string) {
	c := d.catalog(namespace)
	origin := authority.Origin{Leader: d.command.Leader, User: user, Time: d.command.Time, Commit: commit}
	link := c.Head.Extend(edits, d.index, origin)
	c.Head = link.Head
	d.links.set(linkKey(namespace, c.Head.Version), &storedLink{namespace, link})
	if c.Head.Version-c.Baseline.Version > authority.KeptLinks {
		key := linkKey(namespace, c.Baseline.Version+1)
		oldest := d.links.get(key).Link
		d.links.delete(key)
		c.Baseline = oldest.Head
		for _, change := range oldest.Changes {
			if change.Spec == nil {
				d.baseline.delete(api.Key(namespace, change.Workload))
			} else {
				d.baseline.set(api.Key(namespace, change.Workload), change.Spec)
			}
		}
	}
	d.setCatalog(c)
}

func (d *draft) dropCatalog(namespace string) {
	prefix := api.Key(namespace, "")
	for _, key := range slices.Sorted(maps.Keys(maps.Collect(d.links.scan(prefix, "")))) {
		d.links.delete(key)
	}
	for _, key := range slices.Sorted(maps.Keys(maps.Collect(d.baseline.scan(prefix, "")))) {
		d.baseline.delete(key)
	}
	d.catalogs.delete(namespace)
}

// History is the kept links of a namespace's chain, oldest first.
func (v *View) History(namespace string) []api.Link {
	links := []api.Link{}
	for l := range v.links.values(api.Key(namespace, "")) {
		links = append(links, l.Link.Summary())
	}
	return links
}

// Audit replays a namespace's chain against its live catalog.
func (v *View) Audit(namespace string) error {
	c, prefix := v.catalog(namespace), api.Key(namespace, "")
	baseline := authority.Catalog{Head: c.Baseline, Specs: map[string][]byte{}}
	for key, spec := range v.baseline.scan(prefix, "") {
		baseline.Specs[key[len(prefix):]] = spec
	}
	live := authority.Catalog{Head: c.Head, Specs: map[string][]byte{}}
	for w := range All[*Workload](v, namespace) {
		live.Specs[w.Meta.Name] = w.Body
	}
	var links []*authority.Link
	for l := range v.links.values(prefix) {
		links = append(links, l.Link)
	}
	return authority.Audit(baseline, links, live)
}
