package gossip

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"berth.dev/berth/transport"
)

var testGossipKey = transport.GossipKey{1}

type testMember struct {
	*Pool
	address string
	changes atomic.Int32
}

func start(t *testing.T, bind string, config Config) *testMember {
	t.Helper()
	port, err := transport.Listen(transport.PortConfig{Bind: bind})
	if err != nil {
		t.Fatal(err)
	}
	m := &testMember{address: port.Address()}
	config.Port, config.OnChange = port, func(string) { m.changes.Add(1) }
	if config.Key == (transport.GossipKey{}) {
		config.Key = testGossipKey
	}
	if m.Pool, err = Start(config); err != nil {
		t.Fatal(err)
	}
	port.Start()
	t.Cleanup(m.crash)
	return m
}

const anyPort = "127.0.0.1:0"

func (m *testMember) crash() {
	m.stop(false)
	m.config.Port.Close()
}

// become announces facts under the n-th key, and gives the node's id and envelope.
func (m *testMember) become(t *testing.T, n byte, sequence uint64) (string, []byte) {
	t.Helper()
	key, public := testKey(n)
	envelope := sign(t, key, sequence)
	if err := m.Announce(envelope); err != nil {
		t.Fatal(err)
	}
	return transport.NodeID(public), envelope
}

func (m *testMember) holds(id string, envelope []byte) func() bool {
	return func() bool { return bytes.Equal(m.Envelope(id), envelope) }
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestJoinerFindsServersThroughAnAgentAndItsFactsSpread(t *testing.T) {
	t.Parallel()
	server := start(t, anyPort, Config{ServerID: "id1"})
	agent := start(t, anyPort, Config{Join: []string{server.address}})
	_, port, _ := net.SplitHostPort(agent.address)
	joiner := start(t, anyPort, Config{Join: []string{"localhost:" + port, " "}})
	want := []Member{{ServerID: "id1", Address: server.address}}
	for changed := joiner.ServersChanged(); !slices.Equal(joiner.Servers(), want); changed = joiner.ServersChanged() {
		<-changed
	}
	if !slices.Equal(server.Servers(), want) || joiner.ServerAddress("id1") != server.address {
		t.Errorf("the server lists %v, and is found at %q", server.Servers(), joiner.ServerAddress("id1"))
	}
	for sequence := range uint64(2) {
		await(t, "the envelope", server.holds(joiner.become(t, 1, sequence)))
	}
	await(t, "OnChange", func() bool { return server.changes.Load() >= 2 })
}

func TestACrashIsAFailureUntilTheNodeReturnsAnywhere(t *testing.T) {
	t.Parallel()
	server := start(t, anyPort, Config{ServerID: "id1"})
	join := Config{Join: []string{server.address}}
	agent := start(t, anyPort, join)
	id, envelope := agent.become(t, 1, 1)
	await(t, "the node", server.holds(id, envelope))
	await(t, "OnChange", func() bool { return server.changes.Load() >= 1 })
	before := server.changes.Load()
	agent.crash()
	await(t, "the failure", func() bool { return server.Failed(id) && server.changes.Load() > before })
	await(t, "the envelope to go", server.holds(id, nil))
	start(t, anyPort, join).become(t, 1, 2)
	await(t, "the return", func() bool { return !server.Failed(id) })
}

func TestACleanExitIsNoFailure(t *testing.T) {
	t.Parallel()
	server := start(t, anyPort, Config{ServerID: "id1"})
	agent := start(t, anyPort, Config{Join: []string{server.address}})
	id, envelope := agent.become(t, 1, 1)
	await(t, "the node", server.holds(id, envelope))
	agent.Close()
	await(t, "memberlist to miss it", func() bool { return server.list.NumMembers() == 1 })
	if server.Failed(id) {
		t.Error("it counts as failed")
	}
}

// The returning member knows no address, so only the other's retries can bring the two together.
func TestLostMembersAndSeedsAreTriedAgain(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"seed", "known", "lost"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			// An address of its own keeps other tests from taking the port meanwhile.
			first := start(t, "127.0.7."+map[string]string{"seed": "1", "known": "2", "lost": "3"}[how]+":0", Config{ServerID: "old"})
			var seeker *testMember
			switch how {
			case "lost":
				seeker = start(t, anyPort, Config{})
				if _, err := seeker.list.Join([]string{first.address}); err != nil {
					t.Fatal(err)
				}
				first.crash()
			case "seed":
				first.crash()
				seeker = start(t, anyPort, Config{Join: []string{first.address}})
			case "known":
				first.crash()
				seeker = start(t, anyPort, Config{Known: []string{first.address}})
			}
			<-seeker.Tried()
			await(t, "no server", func() bool { return len(seeker.Servers()) == 0 })
			start(t, first.address, Config{ServerID: "new"})
			await(t, "the server", func() bool { return seeker.ServerAddress("new") == first.address })
		})
	}
}

func TestFactsArePassedOnWhenTheNodeDoesNotAnswer(t *testing.T) {
	t.Parallel()
	keeper := start(t, anyPort, Config{})
	node := start(t, anyPort, Config{Join: []string{keeper.address}})
	id, envelope := node.become(t, 1, 5)
	await(t, "the keeper", keeper.holds(id, envelope))
	node.relay.streams.Close()
	server := start(t, anyPort, Config{ServerID: "id1", Join: []string{keeper.address}})
	await(t, "the server", server.holds(id, envelope))

	key, _ := testKey(1)
	otherKey, _ := testKey(2)
	if err := server.relay.hold(id, sign(t, key, 4)); !errors.Is(err, ErrSequence) {
		t.Errorf("an older envelope gives %v", err)
	}
	if err := server.relay.hold(id, sign(t, otherKey, 9)); !errors.Is(err, ErrIdentity) {
		t.Errorf("another node's envelope gives %v", err)
	}
}

func TestAnotherKeyGetsNothingAndIsToldWhy(t *testing.T) {
	t.Parallel()
	server := start(t, anyPort, Config{ServerID: "id1"})
	stranger := start(t, anyPort, Config{Key: transport.GossipKey{2}, Join: []string{server.address}})
	await(t, "the verdict", func() bool { return errors.Is(stranger.Shunned(), transport.ErrForeign) })
	if len(stranger.Servers()) > 0 || server.list.NumMembers() > 1 {
		t.Error("they met")
	}
	hopeful := start(t, anyPort, Config{Key: transport.GossipKey{2}, Join: []string{server.address, stranger.address}})
	if <-hopeful.Tried(); hopeful.Shunned() != nil {
		t.Errorf("with one good seed: %v", hopeful.Shunned())
	}
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	for want, config := range map[string]Config{
		"--join":   {Join: []string{"https://a:1"}},
		"too long": {ServerID: strings.Repeat("a", 500)},
	} {
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestTablePrefersTheLatestRun(t *testing.T) {
	tb := newTable()
	for _, m := range []*member{
		{boot: "moved", address: "b", ServerID: "s1", NodeID: "n", Started: 2},
		{boot: "before the move", address: "a", ServerID: "s1", NodeID: "n", Started: 1},
		{boot: "wiped", address: "c", ServerID: "s3", Started: 2},
		{boot: "before the wipe", address: "c", ServerID: "s2", Started: 1},
	} {
		tb.add(m)
	}
	if got, want := tb.liveServers(), []Member{{ServerID: "s1", Address: "b"}, {ServerID: "s3", Address: "c"}}; !slices.Equal(got, want) {
		t.Errorf("the servers are %v, want %v", got, want)
	}
	if tb.remove("before the move", true, signedAt); tb.hasFailed("n") || tb.node("n").address != "b" {
		t.Error("the end of an earlier run counts against the node")
	}
	if tb.remove("moved", true, signedAt); !tb.hasFailed("n") {
		t.Error("the end of the last run does not count")
	}
}
