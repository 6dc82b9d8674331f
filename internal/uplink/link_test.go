package uplink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/gossip"
	"berth.dev/berth/internal/durable"
	"berth.dev/berth/transport"
)

func running(attempt uint32) api.TaskState {
	return api.TaskState{Generation: 1, Attempt: attempt, Phase: api.PhaseRunning}
}

func TestSessionFromEnrolmentToRestart(t *testing.T) {
	c := startCluster(t, 2)
	config := c.config()
	config.Servers = c.addresses[1:] // a follower
	n := startNode(t, config)
	s := c.session()
	if facts := s.facts(s.first.Facts); !bytes.Contains(facts.JSON, []byte("here")) || *s.first.Renewal.Load != 0.25 {
		t.Errorf("the first message has %s and %+v", facts.JSON, s.first.Renewal)
	}
	s.assign(transport.Assignments{Revision: 5, Full: true, More: true}, 1, 2)
	s.assign(transport.Assignments{Revision: 5, Full: true}, 3)
	n.wantAssigned("5 full w1 w2 w3")
	s.assign(transport.Assignments{Revision: 6}, 4)
	n.wantAssigned("6 w4")

	n.Report(4, running(1))
	if got := s.reports(); !slices.Equal(got, []transport.Report{{Task: 4, State: running(1)}}) {
		t.Errorf("the reports are %v", got)
	}
	s.send(transport.LeaderMessage{Logs: &transport.LogRequest{Task: 4}})
	if got, err := io.ReadAll(receive(t, "logs", c.logs)); err != nil || string(got) != "output of 4" {
		t.Errorf("the logs are %q, %v", got, err)
	}
	s.send(transport.LeaderMessage{Logs: &transport.LogRequest{Task: 4, Options: api.LogOptions{Previous: true}}})
	if _, err := io.ReadAll(receive(t, "logs", c.logs)); err == nil || err.Error() != "no previous attempt" {
		t.Errorf("the previous logs end with %v", err)
	}

	n.stop()
	if s.await(func(m *transport.NodeMessage) bool { return m.Restarting }) == nil || <-n.result != nil {
		t.Error("it did not announce a restart and return nil")
	}
}

func TestNewLeaderHearsTheLatestStatesAndOpenQuestions(t *testing.T) {
	c := startCluster(t, 3)
	n := startNode(t, c.config())
	old := c.session()
	old.assign(transport.Assignments{Revision: 1, Full: true}, 1, 2)
	n.wantAssigned("1 full w1 w2")
	n.Report(1, running(1))
	n.Report(2, running(1))
	old.send(transport.LeaderMessage{Assignments: &transport.Assignments{Revision: 2, Removed: []uint64{2}}})
	n.wantAssigned("2")
	answered := make(chan error)
	go func() {
		_, err := n.Endpoints(t.Context(), 1, "db")
		answered <- err
	}()
	asks := func(m *transport.NodeMessage) bool { return m.Endpoints != nil }
	old.await(asks)

	c.ports[0].Close()
	n.Report(1, running(2))
	c.change(func() { c.leader = 2 })
	s := c.session()
	s.assign(transport.Assignments{Revision: 2, Full: true}, 1)
	m := s.await(asks)
	if s.server != 2 || !slices.Equal(m.Reports, []transport.Report{{Task: 1, State: running(2)}}) || m.Endpoints.Workload != "db" {
		t.Errorf("server %d got %+v", s.server, m)
	}
	s.send(transport.LeaderMessage{Endpoints: &transport.EndpointsAnswer{ID: m.Endpoints.ID}})
	if err := receive(t, "the answer", answered); !errors.Is(err, ErrNoWorkload) {
		t.Errorf("the question ends with %v", err)
	}
}

func TestFrozenLeaderIsLeftOnlyForAnother(t *testing.T) {
	c := startCluster(t, 2)
	startNode(t, c.config())
	old := c.session()
	// Two renewals go unanswered. Between them the node has asked the follower, and kept this session.
	if old.await(func(m *transport.NodeMessage) bool { return m.Renewal != nil && m.Renewal.Sequence == 3 }) == nil || len(c.sessions) > 0 {
		t.Fatal("it left a leader that was only slow")
	}
	c.change(func() { c.leader = 1 })
	if s := c.session(); s.server != 1 {
		t.Errorf("it went to server %d", s.server)
	}
	old.awaitEnd()
}

func TestRestartedNodeKeepsWhatItKnew(t *testing.T) {
	c := startCluster(t, 1)
	config := Config{Name: "n1", DataDir: t.TempDir(), Token: c.token(time.Time{}), Bind: "127.0.0.1:0", Join: c.addresses}
	n := startNode(t, config)
	first := c.session()
	first.assign(transport.Assignments{Revision: 9, Full: true}, 1)
	n.wantAssigned("9 full w1")
	for !bytes.Equal(c.pools[0].Envelope(first.peer.ID), first.first.Facts) {
		receive(t, "the facts to arrive by gossip too", c.gossiped)
	}
	n.stop()

	// Its token is gone, and so is the member that it joined through.
	config.Token, config.Join = nil, []string{"127.0.0.1:1"}
	n = startNode(t, config)
	lagging := c.session()
	if lagging.peer.ID != first.peer.ID || lagging.facts(lagging.first.Facts).Sequence <= first.facts(first.first.Facts).Sequence {
		t.Error("its key changed, or its sequence did not rise")
	}
	lagging.assign(transport.Assignments{Revision: 8, Full: true})
	lagging.awaitEnd()
	c.session().assign(transport.Assignments{Revision: 9, Full: true}, 1)
	n.wantAssigned("9 full w1")
	n.stop()

	c.change(func() { c.id = "c2" })
	link := must(Open(config))
	defer link.Close()
	if _, err := link.client.OpenSession(t.Context(), c.addresses[0], ""); !errors.Is(err, transport.ErrWrongCluster) || final(err) {
		t.Errorf("a new cluster with the same secret gives %v", err)
	}
}

func TestDeletedNodeEnrolsAgainAndRevokedOneStops(t *testing.T) {
	c := startCluster(t, 1)
	n := startNode(t, c.config())
	s := c.session()
	c.change(func() { delete(c.nodes, "n1") })
	s.Close()
	s = c.session()
	s.assign(transport.Assignments{Revision: 3, Full: true}, 1)
	n.wantAssigned("3 full w1")
	c.change(func() { c.revoked = true })
	s.Close()
	n.wantAssigned("3 full")
	c.change(func() { c.revoked = false })
	c.session()
}

func TestRefusalsThatNothingCuresEndRun(t *testing.T) {
	c := startCluster(t, 1)
	c.change(func() { c.nodes["taken"] = "another" })
	foreign := must(transport.NewClusterSecret().NewToken(api.TrustPaired, time.Time{}))
	for want, config := range map[string]Config{
		"token has expired":       {Name: "n1", Token: c.token(time.Now().Add(-time.Hour)), Servers: c.addresses},
		"berth delete node taken": {Name: "taken", Token: c.token(time.Time{}), Servers: c.addresses},
		"another secret":          {Name: "n1", Token: foreign, Bind: "127.0.0.1:0", Join: c.addresses},
	} {
		n := startNode(t, config)
		if err := receive(t, "Run", n.result); err == nil || !strings.Contains(err.Error(), want) || len(n.assigned) > 0 {
			t.Errorf("Run ends with %v; want %q", err, want)
		}
	}
}

func TestFactsAreSentWhenChangedAndBeforeTheyExpire(t *testing.T) {
	c := startCluster(t, 1)
	n := startNode(t, c.config())
	s := c.session()
	next := func() *gossip.SignedFacts {
		return s.facts(s.await(func(m *transport.NodeMessage) bool { return m.Facts != nil }).Facts)
	}
	first := s.facts(s.first.Facts)
	n.SetFacts(api.Facts{Address: "here"})
	n.SetFacts(api.Facts{Address: "there"})
	changed := next()
	if changed.Sequence != first.Sequence+1 || !bytes.Contains(changed.JSON, []byte("there")) {
		t.Errorf("after sequence %d comes %d with %s", first.Sequence, changed.Sequence, changed.JSON)
	}
	n.mu.Lock()
	n.facts.signed = n.facts.signed.Add(-resignAfter)
	n.mu.Unlock()
	if again := next(); again.Sequence != changed.Sequence+1 || !bytes.Equal(again.JSON, changed.JSON) {
		t.Errorf("after sequence %d comes %d with %s", changed.Sequence, again.Sequence, again.JSON)
	}
}

func TestMalformedAssignmentsEndTheSession(t *testing.T) {
	c := startCluster(t, 1)
	n := startNode(t, c.config())
	for _, bad := range []transport.Assignments{{Revision: 1}, {Full: true, Tasks: []transport.Assignment{{ID: 1}}}} {
		s := c.session()
		s.assign(bad)
		s.awaitEnd()
	}
	if len(n.assigned) > 0 {
		t.Error("the node acted on one")
	}
}

// firstIdentity is in the format of the first release.
const firstIdentity = `{"name": "n1", "key": "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=",
"caFingerprint": "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=", "gossipKey": "AwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwMDAwM=",
"clusterId": "c1", "servers": ["127.0.0.1:1"], "run": 4000000000}`

func identityFile(content string) string {
	return fmt.Sprintf(`{"format":1,"checksum":"%x","content":%s}`, durable.Sum([]byte(content)), content)
}

func TestStoredIdentity(t *testing.T) {
	token := must(transport.NewClusterSecret().NewToken(api.TrustPaired, time.Time{}))
	enrolled, fresh := identityFile(firstIdentity), identityFile(strings.Replace(firstIdentity, `"c1"`, `""`, 1))
	for _, row := range []struct {
		text, name string
		token      *transport.Token
		want       string
	}{
		{enrolled, "n1", nil, ""},
		{enrolled, "n2", nil, "belongs to node n1"},
		{enrolled, "n1", token, "another cluster"},
		{enrolled[:100], "n1", token, "identity.json is damaged"},
		{strings.Replace(enrolled, "AQEB", "AQEC", 1), "n1", token, "identity.json is damaged"},
		{strings.Replace(enrolled, `"format":1`, `"format":2`, 1), "n1", nil, "has format 2"},
		{fresh, "n1", nil, "needs a token"},
		{fresh, "n2", token, ""},
		{fresh, "n1", token, ""},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "uplink", "identity.json")
		if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(row.text), 0o600)); err != nil {
			t.Fatal(err)
		}
		s, err := openStore(Config{Name: row.name, DataDir: dir, Token: row.token}, time.Unix(1, 0))
		if row.want != "" {
			if err == nil || !strings.Contains(err.Error(), row.want) || string(must(os.ReadFile(path))) != row.text {
				t.Errorf("got %v; want %q, and the file unchanged", err, row.want)
			}
			continue
		}
		if err != nil {
			t.Fatal(err)
		}
		if s.close(); bytes.Equal(s.identity.Key, bytes.Repeat([]byte{1}, 32)) != (row.name == "n1") || s.identity.Run != 4000000001 || must(os.Stat(path)).Mode().Perm() != 0o600 {
			t.Errorf("the run is %d, or the key or the file's mode is wrong", s.identity.Run)
		}
	}
}

func TestLedgerIsBounded(t *testing.T) {
	var g ledger
	g.assign(&transport.Assignments{Full: true, Tasks: []transport.Assignment{{ID: 0}}})
	for attempt := range uint32(3) {
		for task := range uint64(maxReports + 1) {
			g.report(task, running(attempt))
		}
	}
	if first, rest := g.take(), g.take(); len(first) != maxReports || len(rest) != 1 || rest[0].State != running(2) {
		t.Errorf("it sends %d reports, and then %v", len(first), rest)
	}
	if len(g.entries) != 1 || len(g.take()) > 0 {
		t.Errorf("it keeps %d tasks; want only the assigned one", len(g.entries))
	}
}

func TestSearchAsksAFollowerToWaitAndBacksOff(t *testing.T) {
	servers, refused := []string{"a", "b", "c"}, errors.New("connection refused")
	s := search{prefer: "a", asking: map[string]bool{}}
	ask := func(err error) (string, time.Duration) {
		address, expected := s.pick(servers)
		return address, s.failed(attempt{leader: address, expected: expected, err: err})
	}
	if address, wait := ask(refused); address != "a" || wait != 0 || s.unreachable != "a" {
		t.Fatalf("it asked %s, waits %s, and reports %q as unreachable", address, wait, s.unreachable)
	}
	if address, wait := ask(&transport.Redirect{Leader: "d"}); address == "a" || wait != 0 {
		t.Fatalf("it asked %s, and waits %s", address, wait)
	}
	if address, _ := ask(refused); address != "d" {
		t.Fatalf("it asked %s after a redirect", address)
	}
	asked, wait := map[string]bool{}, time.Duration(0)
	for range 20 {
		var address string
		address, wait = ask(refused)
		asked[address] = true
	}
	if len(asked) != len(servers) || wait < maxBackoff/2 || wait > maxBackoff {
		t.Errorf("it asked %v, and waits %s", asked, wait)
	}
}
