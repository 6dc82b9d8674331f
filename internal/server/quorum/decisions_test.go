package quorum

import (
	"strings"
	"testing"
)

func answered(all ...report) reports {
	rs := reports{}
	for _, r := range all {
		rs[r.ID] = &r
	}
	return rs
}

var (
	a, b, c     = Server{"a_1", "a:1"}, Server{"b_1", "b:1"}, Server{"c_1", "c:1"}
	wipedC      = Server{"c_2", "c:1"}
	threeVoters = []Member{{a, true}, {b, true}, {c, true}}
)

func TestWhoStandsForElection(t *testing.T) {
	lost := func(s Server, index uint64) report { return report{ID: s.ID, LastIndex: index, Leaderless: true} }
	for name, test := range map[string]struct {
		reports reports
		want    string
	}{
		"the longest log":             {answered(lost(a, 5), lost(b, 6)), b.ID},
		"the lowest id among equals":  {answered(lost(c, 5), lost(b, 5)), b.ID},
		"not one that is on a timer":  {answered(report{ID: a.ID, Leaderless: true, Candidate: true}, lost(b, 0)), b.ID},
		"nobody without a quorum":     {answered(lost(a, 5), lost(wipedC, 0)), ""},
		"nobody if one has a leader":  {answered(lost(a, 5), lost(b, 5), report{ID: c.ID}), ""},
		"not a server without a vote": {answered(lost(a, 5), lost(b, 5), lost(wipedC, 9)), a.ID},
	} {
		got := ""
		for id := range test.reports {
			if shouldStand(id, []Server{a, b, c}, test.reports) {
				got += id
			}
		}
		if got != test.want {
			t.Errorf("%s: %q stands, want %q", name, got, test.want)
		}
	}
}

func TestChangesOfMembership(t *testing.T) {
	const committed = 10 * promotionLag
	at := func(s Server, applied uint64) report { return report{ID: s.ID, Applied: applied} }
	joining := []Member{{a, true}, {b, true}, {wipedC, false}}
	moved := Server{c.ID, "elsewhere:1"}
	for name, test := range map[string]struct {
		members []Member
		visible Server
		reports reports
		want    change
	}{
		"a newcomer gets no vote at first": {threeVoters[:2], c, answered(at(c, 0)), change{addMember, Member{c, false}}},
		"a silent newcomer is not added":   {threeVoters[:2], c, answered(), change{}},
		"nor a vote while it is behind":    {joining, wipedC, answered(at(wipedC, 1)), change{}},
		"it gets one when it has caught up": {joining, wipedC, answered(at(wipedC, committed)),
			change{promoteMember, Member{wipedC, true}}},
		"a wiped server's old self goes":       {threeVoters, wipedC, answered(at(wipedC, 0)), change{removeMember, Member{c, true}}},
		"a removed voter is told so":           {threeVoters[:2], c, answered(report{ID: c.ID, Voter: true}), change{dismissServer, Member{Server: c}}},
		"and takes nobody's place":             {joining, c, answered(report{ID: c.ID, Voter: true}), change{dismissServer, Member{Server: c}}},
		"nor one that has yet to read its log": {threeVoters[:2], c, answered(report{ID: c.ID, Starting: true}), change{}},
		"a live namesake stays":                {threeVoters, wipedC, answered(at(wipedC, 0), at(c, 0)), change{}},
		"a dead member stays":                  {threeVoters, a, answered(at(a, committed)), change{}},
		"a new address is recorded":            {threeVoters, moved, answered(at(c, 0)), change{moveMember, Member{moved, true}}},
	} {
		if got, _ := nextChange(test.members, []Server{test.visible}, test.reports, committed); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestStatusCountsWhatTheQuorumCanLose(t *testing.T) {
	leader := report{ID: a.ID, ClusterID: "x", Leading: true, Applied: 9}
	behind := report{ID: b.ID, ClusterID: "x", Applied: 4}
	for _, test := range []struct {
		reports   reports
		leader    string
		tolerance int
		warning   string
	}{
		{answered(leader, behind, report{ID: c.ID, ClusterID: "x"}), "a", 1, ""},
		{answered(leader, behind), "a", 0, "server c at c:1 does not answer"},
		{answered(leader), "", 0, "no quorum: 1 of 3"},
	} {
		got := assess(&leader, 9, threeVoters, []Server{a}, test.reports)
		warnings := strings.Join(got.Warnings, "\n")
		if got.Leader != test.leader || got.FailureTolerance != test.tolerance || len(got.Servers) != 3 ||
			!strings.Contains(warnings, test.warning) || (warnings == "") != (test.warning == "") {
			t.Errorf("with %d answers, got %+v", len(test.reports), got)
		}
		if got.Leader == "" && strings.Contains(warnings, "berth server remove") {
			t.Errorf("it advises what needs a quorum: %s", warnings)
		}
		if row := got.Servers[1]; row.Healthy && row.Lag != 5 {
			t.Errorf("b lags by %d, want 5", row.Lag)
		}
	}
}

func TestServersTakeSnapshotsInTurn(t *testing.T) {
	for want, due := range map[string][3]int64{a.ID: {5, 5, 0}, b.ID: {0, 7, 9}, c.ID: {4, 4, 3}} {
		all := answered(report{ID: a.ID, SnapshotDue: due[0]}, report{ID: b.ID, SnapshotDue: due[1]}, report{ID: c.ID, SnapshotDue: due[2]})
		for id, r := range all {
			if next := snapshotsNext(id, all); r.SnapshotDue != 0 && next != (id == want) {
				t.Errorf("with snapshots due at %v, that %s is next is %v", due, id, next)
			}
		}
	}
}
