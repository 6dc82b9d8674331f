package quorum

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

const patience = time.Minute

// cluster runs servers in this process, on real ports and disks. A table stands in for gossip.
type cluster struct {
	t      testing.TB
	secret *transport.ClusterSecret
	expect int

	mu    sync.Mutex
	nodes []*testServer
}

type testServer struct {
	*Quorum
	port *transport.Port
	term atomic.Pointer[Term]
	// deaf keeps the other servers' reports from it, and leaves Raft's own traffic alone.
	deaf atomic.Bool
	stop func()
}

func newCluster(t testing.TB, servers int) *cluster {
	c := &cluster{t: t, secret: transport.NewClusterSecret(), expect: servers}
	for i := range servers {
		c.start(fmt.Sprint("s", i), t.TempDir())
	}
	return c
}

func (c *cluster) running() []*testServer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

func (c *cluster) visible() (servers []Server) {
	for _, s := range c.running() {
		servers = append(servers, Server{s.id, s.port.Address()})
	}
	return servers
}

func (c *cluster) gossip(change func()) {
	c.mu.Lock()
	change()
	c.mu.Unlock()
	for _, s := range c.running() {
		s.GossipChanged()
	}
}

func (c *cluster) start(name, path string) *testServer {
	dir, err := OpenDirectory(path, name, "authority")
	c.must(err)
	s := new(testServer)
	s.port, err = transport.Listen(transport.PortConfig{Bind: "127.0.0.1:0"})
	c.must(err)
	wire := transport.NewServer(s.port, transport.ServerConfig{Secret: c.secret, ID: dir.ID(), Name: name, ClusterID: dir.ClusterID, Epoch: dir.Epoch})
	looked := make(chan struct{})
	close(looked)
	s.Quorum = New(Config{
		Directory: dir, State: fsm.New(), Expect: c.expect, Address: s.port.Address(), Visible: c.visible, Looked: looked,
		Logger: hclog.New(&hclog.LoggerOptions{Name: name, Output: c.t.Output()}),
		Dial: func(ctx context.Context, to Server) (net.Conn, error) {
			conn, err := wire.DialPeer(ctx, to.Address, to.ID)
			return deafConn{conn, &s.deaf}, err
		},
		Stream: func() raft.StreamLayer { return wire.Raft(func(id string) string { return s.Find(id).Address }) },
		Lead: func(ctx context.Context, term *Term) {
			s.term.Store(term)
			<-ctx.Done()
			s.term.Store(nil)
		},
	})
	wire.ServePeers(s.ServePeer)
	s.port.Start()

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- s.Run(ctx) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			c.t.Error(err)
		}
		c.gossip(func() { c.nodes = slices.DeleteFunc(c.nodes, func(other *testServer) bool { return other == s }) })
		s.port.Close()
		dir.Close()
	})
	c.t.Cleanup(s.stop)
	c.gossip(func() { c.nodes = append(c.nodes, s) })
	return s
}

type deafConn struct {
	net.Conn
	deaf *atomic.Bool
}

func (c deafConn) Write(data []byte) (int, error) {
	if c.deaf.Load() {
		return 0, errors.New("cut off")
	}
	return c.Conn.Write(data)
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("gave up waiting for", what)
		}
	}
}

func (c *cluster) leader() (leader *testServer, term *Term) {
	c.t.Helper()
	c.await("a leader", func() bool {
		return slices.ContainsFunc(c.running(), func(s *testServer) bool {
			leader, term = s, s.term.Load()
			return term != nil
		})
	})
	return leader, term
}

func (c *cluster) follower() *testServer {
	leader, _ := c.leader()
	all := c.running()
	return all[slices.IndexFunc(all, func(s *testServer) bool { return s != leader })]
}

// write stores a Secret of this size, through any election.
func (c *cluster) write(name string, size int) {
	c.t.Helper()
	c.await("a write", func() bool {
		leader, term := c.leader()
		put := fsm.NewPut(&api.Secret{Namespace: api.DefaultNamespace, Name: name})
		put.Body, put.Create = fmt.Appendf(make([]byte, size), "%d", time.Now().UnixNano()), !leader.has(name)
		result, err := term.Propose(c.t.Context(), &fsm.Command{Put: put})
		c.must(result.Err)
		return err == nil
	})
}

func (s *testServer) has(name string) bool {
	return s.config.State.View().Get(api.KindSecret, api.DefaultNamespace, name) != nil
}

func TestReadsWriteNothingAndNeedAQuorum(t *testing.T) {
	c := newCluster(t, 3)
	var leader *testServer
	var term *Term
	c.await("reads within one term", func() bool {
		leader, term = c.leader()
		before := leader.raft().LastIndex()
		for range 100 {
			if term.Linearize(t.Context()) != nil {
				return false
			}
		}
		if after := leader.raft().LastIndex(); after != before {
			t.Fatalf("reads took the log from %d to %d", before, after)
		}
		return true
	})

	leader.deaf.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 4*retryPause)
	defer cancel()
	if err := term.Linearize(ctx); !errors.Is(err, fsm.ErrNotLeader) {
		t.Fatalf("a leader that hears from no voter answers a read with %v", err)
	}
}

func TestAnEndedTermNeitherReadsNorWrites(t *testing.T) {
	c := newCluster(t, 3)
	c.write("before", 1)
	old, term := c.leader()
	old.stop()
	if next, _ := c.leader(); !next.has("before") {
		t.Error("the next leader serves without an acknowledged write")
	}
	_, err := term.Propose(t.Context(), &fsm.Command{})
	if read := term.Linearize(t.Context()); !errors.Is(err, fsm.ErrNotLeader) || !errors.Is(read, fsm.ErrNotLeader) {
		t.Errorf("a write gives %v and a read %v", err, read)
	}
}

func TestTheLogIsBoundedInBytesAndAnAbsentServerCatchesUp(t *testing.T) {
	const size = 1 << 20
	c := newCluster(t, 3)
	c.write("first", 1)
	absent := c.follower()
	absent.stop()
	for range minLogBudget/size + 4 {
		c.write("large", size)
	}
	c.write("last", 1)
	for _, s := range c.running() {
		c.await("a shorter log", func() bool {
			first, err := s.store.FirstIndex()
			return err == nil && first > minLogBudget/size/4
		})
	}
	back := c.start(NameOf(absent.id), absent.dir.path)
	c.await("the state to arrive", func() bool { return back.has("first") && back.has("last") })
}

func TestAFounderThatCrashedBeforeItsFirstEntryCarriesOn(t *testing.T) {
	c := newCluster(t, 0)
	path := t.TempDir()
	dir := openDirectory(t, path, "s1")
	c.must(dir.update(func(i *identity) {
		i.ClusterID, i.Plan = "decided", &plan{ClusterID: "decided", Voters: []Server{{i.ID, "127.0.0.1:1"}}}
	}))
	dir.Close()
	c.start("s1", path)
	if leader, _ := c.leader(); leader.config.State.View().ClusterID() != "decided" {
		t.Errorf("the cluster id is %q", leader.config.State.View().ClusterID())
	}
}

func TestAServerThatLostOnlyItsLogIsRefused(t *testing.T) {
	c := newCluster(t, 1)
	server, _ := c.leader()
	server.stop()
	c.must(os.RemoveAll(filepath.Join(server.dir.path, raftDir)))
	if _, err := OpenDirectory(server.dir.path, NameOf(server.id), "authority"); err == nil || !strings.Contains(err.Error(), "lost its log") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkWrite(b *testing.B) {
	c := newCluster(b, 3)
	c.write("one", 1)
	for b.Loop() {
		c.write("one", 100)
	}
}

func BenchmarkRead(b *testing.B) {
	c := newCluster(b, 3)
	_, term := c.leader()
	for b.Loop() {
		c.must(term.Linearize(b.Context()))
	}
}
