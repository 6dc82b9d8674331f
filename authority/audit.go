package authority

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
)

// Catalog is the spec of each workload, in JSON, as of one head.
type Catalog struct {
	Head  Head
	Specs map[string][]byte
}

// Audit replays the links on the baseline, and names the first that is wrong.
// The result must be the live catalog.
func Audit(baseline Catalog, links []*Link, live Catalog) error {
	specs := map[string][]byte{}
	var digest Digest
	for name, spec := range baseline.Specs {
		specs[name] = spec
		digest = digest.swap(name, nil, spec)
	}
	if digest != baseline.Head.Digest {
		return fmt.Errorf("the baseline at version %d does not match its digest", baseline.Head.Version)
	}
	head, term := baseline.Head, uint64(0)
	for _, link := range links {
		if err := replay(link, head, term, specs); err != nil {
			return fmt.Errorf("link %d: %w", head.Version+1, err)
		}
		head, term = link.Head, link.Origin.Leader.Term
	}
	if head != live.Head || !maps.EqualFunc(specs, live.Specs, bytes.Equal) {
		return fmt.Errorf("the live catalog is not the one that link %d ends in", head.Version)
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
