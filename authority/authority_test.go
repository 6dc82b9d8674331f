package authority

import (
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

func chain() ([]*Link, Catalog) {
	var links []*Link
	var head Head
	for i, edits := range [][]Edit{
		{{"a", nil, []byte("1")}, {"b", nil, []byte("1")}},
		{{"a", []byte("1"), []byte("2")}},
		{{"b", []byte("1"), nil}},
	} {
		links = append(links, head.Extend(edits, uint64(10*(i+1)), Origin{Leader: api.LeaderProof{Term: 2}}))
		head = links[i].Head
	}
	return links, Catalog{head, map[string][]byte{"a": []byte("2")}}
}

func TestDigestDependsOnTheCatalogAlone(t *testing.T) {
	_, live := chain()
	if direct := (Head{}).Extend([]Edit{{"a", nil, []byte("2")}}, 1, Origin{}); direct.Head.Digest != live.Head.Digest {
		t.Error("two routes to one catalog give different digests")
	}
	if other := (Head{}).Extend([]Edit{{"b", nil, []byte("2")}}, 1, Origin{}); other.Head.Digest == live.Head.Digest {
		t.Error("the digest ignores names")
	}
}

func TestAuditNamesTheFirstWrongLink(t *testing.T) {
	if links, live := chain(); Audit(Catalog{}, links, live) != nil {
		t.Fatal("a sound chain fails")
	}
	for name, c := range map[string]struct {
		tamper func(links []*Link, live *Catalog) []*Link
		want   string
	}{
		"a missing link":  {func(l []*Link, _ *Catalog) []*Link { return slices.Delete(l, 1, 2) }, "link 2: it does not follow"},
		"a forgotten end": {func(l []*Link, _ *Catalog) []*Link { return l[:2] }, "live catalog"},
		"another spec":    {func(l []*Link, _ *Catalog) []*Link { l[1].Changes[0].Spec = []byte("3"); return l }, "link 2: its changes"},
		"another action":  {func(l []*Link, _ *Catalog) []*Link { l[1].Changes[0].Action = api.ActionCreate; return l }, "link 2: it cannot"},
		"out of order":    {func(l []*Link, _ *Catalog) []*Link { l[2].Head.Sequence = 19; return l }, "link 3: it was appended before"},
		"a deposed term":  {func(l []*Link, _ *Catalog) []*Link { l[2].Origin.Leader.Term = 1; return l }, "link 3: its leader"},
		"an unlinked one": {func(l []*Link, c *Catalog) []*Link { c.Specs["z"] = []byte("1"); return l }, "live catalog"},
	} {
		links, live := chain()
		links = c.tamper(links, &live)
		if err := Audit(Catalog{}, links, live); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestACommittedCommitCannotAbort(t *testing.T) {
	timeline := Timeline{{Phase: api.CommitPlanned}}
	if _, ok := timeline.Enter(api.CommitAborted, 1); !ok {
		t.Error("a planned commit cannot abort")
	}
	timeline, _ = timeline.Enter(api.CommitCommitted, 1)
	if after, ok := timeline.Enter(api.CommitAborted, 2); ok || after.Phase() != api.CommitCommitted {
		t.Error("a committed commit aborted")
	}
}

func TestCycle(t *testing.T) {
	after := map[string][]string{"app": {"db", "cache"}, "cache": {"db"}, "x": {"app", "y"}, "y": {"z"}, "z": {"y"}}
	find := func(root string) []string {
		return Cycle([]string{root}, func(name string) []string { return after[name] })
	}
	if loop := find("app"); loop != nil {
		t.Errorf("a diamond is taken for the loop %v", loop)
	}
	if loop := find("x"); !slices.Equal(loop, []string{"y", "z", "y"}) {
		t.Errorf("got %v", loop)
	}
}
