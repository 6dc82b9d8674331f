package authority

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"berth.dev/berth/api"
)

// Catalog is the spec of each workload, in JSON, as of one head.
type Catalog struct {
	Head  Head
	Specs map[string][]byte
}

// Anchor is what a Commit's own record says of the link that it appended.
type Anchor struct {
	Commit string
	Head   Head
	// Leader admitted the Commit.
	Leader   api.LeaderProof
	Timeline Timeline
	Roster   Roster
	Receipts []Receipt
	// Parent is the version that its plan asked to follow, if it named one.
	Parent *uint64
	// Planned has the spec of each workload that its plan lists. One that reverts lists none.
	Planned         map[string][]byte
	Prunes, Reverts bool
}

// Chain is everything that is stored of one catalog.
type Chain struct {
	Baseline, Live Catalog
	Links          []*Link
	// Anchors has the Commits that are still kept and that changed the catalog.
	Anchors []Anchor
	// Sequence is the index of the last entry applied.
	Sequence uint64
	// Fulfils reports whether a stored spec, which may be nil, is what a plan asked for.
	Fulfils func(planned, stored []byte) bool
}

// Audit replays the links on the baseline, and names the first that is wrong.
// The result must be the live catalog.
func (c Chain) Audit() error {
	specs := map[string][]byte{}
	var digest Digest
	for name, spec := range c.Baseline.Specs {
		specs[name] = spec
		digest = digest.swap(name, nil, spec)
	}
	if digest != c.Baseline.Head.Digest {
		return fmt.Errorf("the baseline at version %d does not match its digest", c.Baseline.Head.Version)
	}
	anchors := map[uint64]Anchor{}
	for _, anchor := range c.Anchors {
		anchors[anchor.Head.Version] = anchor
	}
	head, term := c.Baseline.Head, uint64(0)
	for _, link := range c.Links {
		err := replay(link, head, term, specs)
		if anchor, kept := anchors[link.Head.Version]; err == nil && kept {
			err = cmp.Or(anchor.check(link), anchor.checkPlan(link, specs, c.Fulfils))
		}
		if err == nil && link.Head.Sequence > c.Sequence {
			err = errors.New("it claims an append that has not happened")
		}
		if err != nil {
			return fmt.Errorf("link %d: %w", head.Version+1, err)
		}
		head, term = link.Head, link.Origin.Leader.Term
	}
	for _, anchor := range c.Anchors {
		if anchor.Head.Version > head.Version {
			return fmt.Errorf("link %d: commit %s appended it, and it is missing", anchor.Head.Version, anchor.Commit)
		}
	}
	if head != c.Live.Head || !maps.EqualFunc(specs, c.Live.Specs, bytes.Equal) {
		return fmt.Errorf("the live catalog is not the one that link %d ends in", head.Version)
	}
	return nil
}

func (a Anchor) check(link *Link) error {
	switch {
	case link.Origin.Commit != a.Commit || link.Head != a.Head:
		return fmt.Errorf("it is not the append that commit %s records", a.Commit)
	case link.Origin.Leader != a.Leader:
		return fmt.Errorf("its leader is not the one that admitted commit %s", a.Commit)
	case !a.Timeline.lawful() || !a.Timeline.Committed():
		return fmt.Errorf("commit %s did not reach it through every phase", a.Commit)
	}
	return a.Roster.Check(a.Receipts)
}

// checkPlan wants the link to do all that the Commit planned, and no more. specs is the catalog after it.
func (a Anchor) checkPlan(link *Link, specs map[string][]byte, fulfils func(planned, stored []byte) bool) error {
	if a.Parent != nil && *a.Parent != link.Parent.Version {
		return fmt.Errorf("commit %s was to follow version %d", a.Commit, *a.Parent)
	}
	for _, name := range slices.Sorted(maps.Keys(a.Planned)) {
		if !fulfils(a.Planned[name], specs[name]) {
			return fmt.Errorf("its spec of %q is not the one that commit %s planned", name, a.Commit)
		}
	}
	if a.Prunes && len(specs) != len(a.Planned) {
		return fmt.Errorf("it keeps a workload that commit %s was to prune", a.Commit)
	}
	for _, change := range link.Changes {
		if a.Planned[change.Workload] == nil && !a.Prunes && !a.Reverts {
			return fmt.Errorf("it changes %q, which commit %s does not list", change.Workload, a.Commit)
		}
	}
	return nil
}

// replay checks one link against its predecessor, and applies it to specs.
func replay(link *Link, parent Head, parentTerm uint64, specs map[string][]byte) error {
	switch {
	case link.Parent != parent || link.Head.Version != parent.Version+1:
		return errors.New("it does not follow its predecessor")
	case link.Head.Sequence < parent.Sequence: // one entry can end two deletions
		return errors.New("it was appended before its predecessor")
	case link.Origin.Leader.Term < parentTerm:
		return errors.New("its leader's term is older than its predecessor's")
	}
	digest := parent.Digest
	for _, change := range link.Changes {
		edit := Edit{change.Workload, specs[change.Workload], change.Spec}
		if edit.Action() != change.Action {
			return fmt.Errorf("it cannot %s workload %q", change.Action, change.Workload)
		}
		digest = digest.swap(edit.Workload, edit.Before, edit.After)
		if specs[edit.Workload] = edit.After; edit.After == nil {
			delete(specs, edit.Workload)
		}
	}
	if digest != link.Head.Digest {
		return errors.New("its changes do not give its digest")
	}
	return nil
}
