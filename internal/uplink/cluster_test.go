package uplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/gossip"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// cluster is servers with real ports and gossip, whose leader the test plays.
type cluster struct {
	t         *testing.T
	secret    *transport.ClusterSecret
	ports     []*transport.Port
	pools     []*gossip.Pool
	addresses []string
	sessions  chan *leaderEnd
	logs      chan io.ReadCloser
	gossiped  chan string
	epoch     atomic.Uint64

	mu      sync.Mutex
	id      string
	leader  int
	changed chan struct{}
	nodes   map[string]string // id by name
	revoked bool
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startCluster(t *testing.T, servers int) *cluster {
	t.Parallel()
	c := &cluster{
		t: t, secret: transport.NewClusterSecret(), sessions: make(chan *leaderEnd, 16), logs: make(chan io.ReadCloser, 1),
		id: "c1", changed: make(chan struct{}), nodes: map[string]string{}, gossiped: make(chan string, 1000),
	}
	for i := range servers {
		port, id := must(transport.Listen(transport.PortConfig{Bind: "127.0.0.1:0"})), fmt.Sprint("s", i)
		c.ports, c.addresses = append(c.ports, port), append(c.addresses, port.Address())
		c.pools = append(c.pools, must(gossip.Start(gossip.Config{
			Port: port, Key: c.secret.Membership().GossipKey, Join: c.addresses[:1], ServerID: id, OnChange: func(node string) { c.gossiped <- node },
		})))
		server := transport.NewServer(port, transport.ServerConfig{Secret: c.secret, ID: id, Name: id, ClusterID: c.clusterID, Epoch: c.epoch.Load})
		server.ServeNodes(transport.NodeHandlers{Route: func() transport.Route { return c.route(i) }, Enrol: c.enrol})
	}
	for i, port := range c.ports {
		port.Start()
		t.Cleanup(func() {
			port.Close()
			c.pools[i].Close()
		})
	}
	return c
}

func (c *cluster) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *cluster) clusterID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.id
}

func (c *cluster) route(server int) transport.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	if server == c.leader {
		return transport.Route{Leader: term{c, server}, Changed: c.changed}
	}
	return transport.Route{Address: c.addresses[c.leader], Changed: c.changed}
}

func (c *cluster) enrol(_ context.Context, node transport.Peer, _ transport.TokenClaims) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id := c.nodes[node.Name]; id != "" && id != node.ID {
		return transport.ErrNameTaken
	}
	c.nodes[node.Name] = node.ID
	return nil
}

func (c *cluster) token(expires time.Time) *transport.Token {
	return must(c.secret.NewToken(api.TrustPaired, expires))
}

func (c *cluster) config() Config {
	return Config{Name: "n1", Token: c.token(time.Time{}), Servers: c.addresses}
}

type term struct {
	*cluster
	server int
}

func (l term) Admit(peer transport.Peer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.revoked:
		return transport.ErrRevoked
	case l.nodes[peer.Name] != peer.ID:
		return transport.ErrUnknownNode
	}
	return nil
}

// leaderEnd is a session whose first message has been answered.
type leaderEnd struct {
	*transport.LeaderSession
	t        *testing.T
	peer     transport.Peer
	server   int
	first    *transport.NodeMessage
	messages chan *transport.NodeMessage // closed with the session
}

func (l term) ServeSession(peer transport.Peer, session *transport.LeaderSession) (err error) {
	end := &leaderEnd{LeaderSession: session, t: l.t, peer: peer, server: l.server, messages: make(chan *transport.NodeMessage, 1000)}
	if end.first, err = session.Recv(); err != nil {
		return err
	}
	defer close(end.messages)
	if err := session.Send(&transport.LeaderMessage{Renewed: end.first.Renewal.Sequence}); err != nil {
		return err
	}
	l.sessions <- end
	for {
		m, err := session.Recv()
		if err != nil {
			return err
		}
		end.messages <- m
	}
}

func (l term) DeliverLogs(_ transport.Peer, _ uint64, body io.ReadCloser) { l.logs <- body }

func receive[T any](t *testing.T, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(time.Minute):
		t.Fatalf("gave up waiting for %s", what)
		panic("not reached")
	}
}

func (c *cluster) session() *leaderEnd {
	c.t.Helper()
	return receive(c.t, "a session", c.sessions)
}

func (e *leaderEnd) send(m transport.LeaderMessage) {
	e.t.Helper()
	if err := e.Send(&m); err != nil {
		e.t.Fatal(err)
	}
}

func (e *leaderEnd) assign(a transport.Assignments, tasks ...uint64) {
	e.t.Helper()
	for _, id := range tasks {
		a.Tasks = append(a.Tasks, transport.Assignment{ID: id, Template: int32(len(a.Templates)), Generation: 1})
		a.Templates = append(a.Templates, transport.Template{Workload: fmt.Sprint("w", id)})
	}
	e.send(transport.LeaderMessage{Assignments: &a})
}

// await gives the next message that matches, or nil if the session ends first.
func (e *leaderEnd) await(matches func(*transport.NodeMessage) bool) *transport.NodeMessage {
	e.t.Helper()
	for {
		if m := receive(e.t, "a message", e.messages); m == nil || matches(m) {
			return m
		}
	}
}

func (e *leaderEnd) awaitEnd() { e.await(func(*transport.NodeMessage) bool { return false }) }

func (e *leaderEnd) reports() []transport.Report {
	return e.await(func(m *transport.NodeMessage) bool { return len(m.Reports) > 0 }).Reports
}

func (e *leaderEnd) facts(envelope []byte) *gossip.SignedFacts {
	return must(gossip.VerifyFacts(envelope, e.peer.PublicKey, 0))
}

type testNode struct {
	*Link
	t        *testing.T
	assigned chan *transport.Assignments
	result   chan error
	leased   chan uptime.Instant
	// stop waits for Run, and closes the link.
	stop func()
}

func startNode(t *testing.T, config Config) *testNode {
	t.Helper()
	n := &testNode{Link: must(Open(config)), t: t, assigned: make(chan *transport.Assignments, 16), result: make(chan error, 1)}
	n.leased = make(chan uptime.Instant, 16)
	n.SetFacts(api.Facts{Address: "here"})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.result <- n.Run(ctx, n) })
	n.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		n.Close()
	})
	t.Cleanup(n.stop)
	return n
}

func (n *testNode) Assign(a *transport.Assignments)              { n.assigned <- a }
func (n *testNode) Vitals() (*float64, *int64, []api.GPUReading) { return new(0.25), nil, nil }

func (n *testNode) Running() []transport.Running { return []transport.Running{{ID: 7}} }

func (n *testNode) Leased(_ []uint64, until uptime.Instant) { n.leased <- until }

func (n *testNode) Prepare(_ context.Context, p *transport.Prepare) error {
	if len(p.Checks) > 0 {
		return errors.New(strings.Repeat("é", api.MaxOutcomeText))
	}
	return nil
}

func (n *testNode) WriteLogs(_ context.Context, task uint64, options api.LogOptions, w io.Writer) error {
	if options.Previous {
		return errors.New("no previous attempt")
	}
	_, err := fmt.Fprint(w, "output of ", task)
	return err
}

// wantAssigned checks the next call of Assign, given as its revision, "full", and its tasks' workloads.
func (n *testNode) wantAssigned(want string) {
	n.t.Helper()
	a := receive(n.t, "assignments", n.assigned)
	got := fmt.Sprint(a.Revision)
	if a.Full {
		got += " full"
	}
	for _, task := range a.Tasks {
		got += " " + a.Templates[task.Template].Workload
	}
	if got != want {
		n.t.Fatalf("the node got %q, want %q", got, want)
	}
}
