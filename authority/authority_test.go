package authority

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/api"
)

// chain has three links, of which a Commit appended the second.
func chain() Chain {
	leader := api.LeaderProof{Server: "s1", Boot: "b", Term: 2}
	c := Chain{Sequence: 30, Fulfils: bytes.Equal, Live: Catalog{Specs: map[string][]byte{"a": []byte("2")}}}
	for i, edits := range [][]Edit{
		{{"a", nil, []byte("1")}, {"b", nil, []byte("1")}},
		{{"a", []byte("1"), []byte("2")}},
		{{"b", []byte("1"), nil}},
	} {
		c.Links = append(c.Links, c.Live.Head.Extend(edits, uint64(10*(i+1)), Origin{Leader: leader}))
		c.Live.Head = c.Links[i].Head
	}
	c.Links[1].Origin.Commit = "c1"
	member := Member{"n1", "boot"}
	c.Anchors = []Anchor{{
		Commit: "c1", Head: c.Links[1].Head, Leader: leader, Roster: Roster{member}, Receipts: []Receipt{{member, MinProtocol}},
		Timeline: upTo(api.CommitCommitted), Planned: map[string][]byte{"a": []byte("2")},
	}}
	return c
}

func upTo(last api.CommitPhase) (t Timeline) {
	for t.Phase() != last {
		t, _ = t.Enter(successors[t.Phase()][0], 1)
	}
	return t
}

func TestDigestDependsOnTheCatalogAlone(t *testing.T) {
	live := chain().Live
	if direct := (Head{}).Extend([]Edit{{"a", nil, []byte("2")}}, 1, Origin{}); direct.Head.Digest != live.Head.Digest {
		t.Error("two routes to one catalog give different digests")
	}
	if other := (Head{}).Extend([]Edit{{"b", nil, []byte("2")}}, 1, Origin{}); other.Head.Digest == live.Head.Digest {
		t.Error("the digest ignores names")
	}
}

func TestAuditNamesTheFirstWrongLink(t *testing.T) {
	if err := chain().Audit(); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		tamper func(*Chain)
		want   string
	}{
		"another baseline":    {func(c *Chain) { c.Baseline.Specs = map[string][]byte{"z": {1}} }, "the baseline"},
		"a missing link":      {func(c *Chain) { c.Links = slices.Delete(c.Links, 1, 2) }, "link 2: it does not follow"},
		"another parent":      {func(c *Chain) { c.Links[2].Parent.Digest[0]++ }, "link 3: it does not follow"},
		"a forgotten end":     {func(c *Chain) { c.Links = c.Links[:2] }, "live catalog"},
		"a forgotten commit":  {func(c *Chain) { c.Links = c.Links[:1] }, "link 2: commit c1 appended it"},
		"an unlinked change":  {func(c *Chain) { c.Live.Specs["z"] = []byte("1") }, "live catalog"},
		"another spec":        {func(c *Chain) { c.Links[1].Changes[0].Spec = []byte("3") }, "link 2: its changes"},
		"another action":      {func(c *Chain) { c.Links[1].Changes[0].Action = api.ActionCreate }, "link 2: it cannot"},
		"out of order":        {func(c *Chain) { c.Links[2].Head.Sequence = 19 }, "link 3: it was appended before"},
		"from the future":     {func(c *Chain) { c.Sequence = 29 }, "link 3: it claims"},
		"a deposed term":      {func(c *Chain) { c.Links[2].Origin.Leader.Term = 1 }, "link 3: its leader"},
		"another leader":      {func(c *Chain) { c.Links[1].Origin.Leader.Boot = "x" }, "link 2: its leader is not"},
		"another append":      {func(c *Chain) { c.Anchors[0].Head.Sequence++ }, "link 2: it is not the append"},
		"another plan":        {func(c *Chain) { c.Anchors[0].Planned["a"] = []byte("3") }, "link 2: its spec"},
		"half of the plan":    {func(c *Chain) { c.Anchors[0].Planned["b"] = []byte("2") }, `link 2: its spec of "b"`},
		"more than the plan":  {func(c *Chain) { clear(c.Anchors[0].Planned) }, `link 2: it changes "a"`},
		"no pruning":          {func(c *Chain) { c.Anchors[0].Prunes = true }, "link 2: it keeps"},
		"a moved catalog":     {func(c *Chain) { c.Anchors[0].Parent = new(uint64(0)) }, "link 2: commit c1 was to follow"},
		"a skipped version":   {func(c *Chain) { c.Links[2].Head.Version++ }, "link 3: it does not follow"},
		"another commit":      {func(c *Chain) { c.Links[1].Origin.Commit = "c2" }, "link 2: it is not the append"},
		"no cut":              {func(c *Chain) { c.Anchors[0].Timeline = slices.Delete(c.Anchors[0].Timeline, 4, 5) }, "every phase"},
		"a missing receipt":   {func(c *Chain) { c.Anchors[0].Receipts = nil }, "link 2: node n1 has given no receipt"},
		"an earlier boot":     {func(c *Chain) { c.Anchors[0].Receipts[0].Boot = "old" }, "link 2: node n1 has given no receipt"},
		"an earlier protocol": {func(c *Chain) { c.Anchors[0].Receipts[0].Protocol-- }, "link 2: node n1 speaks"},
	} {
		tampered := chain()
		c.tamper(&tampered)
		if err := tampered.Audit(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestACommittedCommitCannotAbort(t *testing.T) {
	if !upTo(api.CommitCutPrepared).Abortable() {
		t.Error("a commit cannot abort before its append")
	}
	if after, ok := upTo(api.CommitCommitted).Enter(api.CommitAborted, 2); ok || after.Phase() != api.CommitCommitted {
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
