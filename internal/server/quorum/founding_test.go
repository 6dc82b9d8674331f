package quorum

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// founders simulates servers that see each other in part, act on late reports, and are wiped.
type founders struct {
	random  *rand.Rand
	expect  int
	servers []*report
	// heard is what each server has been told since it last acted.
	heard   map[string]reports
	founded map[string]bool
	serial  int
}

func newFounders(seed uint64, count, expect int) *founders {
	f := &founders{random: rand.New(rand.NewPCG(seed, 0)), expect: expect, heard: map[string]reports{}, founded: map[string]bool{}}
	f.servers = make([]*report, count)
	for i := range count {
		f.wipe(i)
	}
	return f
}

func (f *founders) wipe(i int) {
	f.serial++
	f.servers[i] = &report{ID: fmt.Sprintf("s%d_%d", i, f.serial), Expect: f.expect}
	f.heard[f.servers[i].ID] = reports{}
}

func (f *founders) hear(self, other *report) { f.heard[self.ID][other.ID] = new(*other) }

func (f *founders) act(self *report) {
	if self.ClusterID != "" {
		return
	}
	f.hear(self, self)
	var visible []Server
	for _, id := range slices.Sorted(maps.Keys(f.heard[self.ID])) {
		visible = append(visible, Server{ID: id})
	}
	f.serial++
	step := nextFoundingStep(self, visible, f.heard[self.ID], fmt.Sprint("cluster", f.serial))
	self.ClusterID, self.Plan, f.heard[self.ID] = step.clusterID, step.plan, reports{}
	if step.clusterID != "" {
		f.founded[step.clusterID] = true
	}
}

func (f *founders) stumble() {
	pick := func() *report { return f.servers[f.random.IntN(len(f.servers))] }
	if f.random.IntN(2+len(f.servers)) == 0 {
		f.act(pick())
	} else {
		f.hear(pick(), pick())
	}
}

func (f *founders) settle() {
	for range 10 {
		for _, self := range f.servers {
			f.heard[self.ID] = reports{}
			for _, other := range f.servers {
				f.hear(self, other)
			}
			f.act(self)
		}
	}
}

func TestServersThatSeeEachOtherInPartFoundOneCluster(t *testing.T) {
	for seed := range uint64(300) {
		f := newFounders(seed, 3+int(seed%3), 3)
		for range f.random.IntN(1500) {
			f.stumble()
		}
		if len(f.founded) == 0 && seed%2 == 0 {
			f.wipe(f.random.IntN(len(f.servers)))
		}
		f.settle()
		if len(f.founded) != 1 {
			t.Fatalf("seed %d: founded %v", seed, f.founded)
		}
		for _, server := range f.servers {
			if !f.founded[server.ClusterID] {
				t.Fatalf("seed %d: %s has no cluster", seed, server.ID)
			}
		}
	}
}

func TestWhatKeepsAServerFromFounding(t *testing.T) {
	self := &report{ID: "a_1", Expect: 2}
	for want, others := range map[string]reports{
		"1 of the 2 expected": {},
		"does not answer":     {"b_1": {Expect: 2}, "c_1": nil},
		"has --expect 3":      {"b_1": {Expect: 3}},
		"are named a":         {"a_2": {Expect: 2}},
		"different clusters":  {"b_1": {ClusterID: "x"}, "c_1": {ClusterID: "y"}},
	} {
		visible, answers := []Server{{ID: self.ID}}, reports{self.ID: self}
		for id, r := range others {
			visible = append(visible, Server{ID: id})
			if r != nil {
				r.ID, answers[id] = id, r
			}
		}
		step := nextFoundingStep(self, visible, answers, "fresh")
		if step.plan != nil || step.clusterID != "" || !strings.Contains(step.waiting, want) {
			t.Errorf("got %+v, want to wait because %q", step, want)
		}
	}
}

func TestEnoughWipedServersStillJoinTheSurvivor(t *testing.T) {
	answers := reports{"a_2": {ID: "a_2", Expect: 2}, "b_2": {ID: "b_2", Expect: 2}, "c_1": {ID: "c_1", Expect: 2, ClusterID: "old"}}
	step := nextFoundingStep(answers["a_2"], []Server{{ID: "a_2"}, {ID: "b_2"}, {ID: "c_1"}}, answers, "fresh")
	if step.clusterID != "old" || step.plan != nil {
		t.Errorf("got %+v, want to join the old cluster with an empty log", step)
	}
}
