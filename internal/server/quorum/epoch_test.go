package quorum

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestServersRestoredFromOneBackupBeginOneQuorum(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		servers, visible, heard := reports{}, []Server{}, map[string]reports{}
		for i := range 3 {
			id := fmt.Sprintf("s%d_1", i)
			servers[id] = &report{ID: id, Staged: &staged{"c", 100 + random.Uint64N(3), "backup"}}
			visible, heard[id] = append(visible, Server{ID: id}), reports{}
		}
		ids, begun := slices.Sorted(maps.Keys(servers)), 0
		for range 300 {
			// Each server hears from the others one at a time, and acts on what may be stale by then.
			self, other := servers[ids[random.IntN(3)]], servers[ids[random.IntN(3)]]
			if heard[self.ID][other.ID] = new(*other); len(heard[self.ID]) < 3 || self.Staged == nil {
				continue
			}
			step := nextStagedStep(self, visible, heard[self.ID])
			self.Claims, heard[self.ID] = step.claim, reports{}
			if step.begin {
				begun++
			}
			if step.begin || step.join != nil {
				self.ClusterID, self.Source, self.Staged = "c", "backup", nil
			}
		}
		if begun != 1 || len(servers.of(lineage{clusterID: "c"})) != 3 {
			t.Fatalf("seed %d: %d quorums began, with %d servers", seed, begun, len(servers))
		}
	}
}

func TestARestoredServerWaitsForWhatItWouldHarm(t *testing.T) {
	self := report{ID: a.ID, Staged: &staged{"c", 100, "backup"}, Claims: true}
	for want, other := range map[string]report{
		"":                    {ID: b.ID, ClusterID: "c"},
		"still runs":          {ID: b.ID, ClusterID: "c", Leading: true},
		"runs on server b":    {ID: b.ID, ClusterID: "c", Epoch: 101},
		"another cluster":     {ID: b.ID, ClusterID: "d"},
		"from another state":  {ID: b.ID, Staged: &staged{"c", 99, "another"}},
		"b:1 does not answer": {ID: c.ID},
	} {
		step := nextStagedStep(&self, []Server{a, b}, answered(self, other))
		if step.begin != (want == "") || !strings.Contains(step.waiting, want) {
			t.Errorf("beside %+v it takes %+v, want %q", other, step, want)
		}
	}
	blank := report{ID: b.ID, Expect: 1}
	if step := nextFoundingStep(&blank, []Server{b}, answered(blank, self), "fresh"); step.plan != nil {
		t.Error("an empty server founds a cluster beside a restored one")
	}
}
