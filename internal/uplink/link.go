// Package uplink owns a node's side of the cluster: its key, enrolment, finding the leader, the
// session with its lease renewals and reports, and signing facts. It knows nothing of processes,
// so the agent and simulated nodes share it.
package uplink

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/api"
	"berth.dev/berth/gossip"
	"berth.dev/berth/internal/health"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// revokedRetry is how often a revoked node asks whether it still is.
const revokedRetry = 5 * time.Second

// Node is what runs the tasks.
type Node interface {
	// Assign is called in order, never concurrently. A Full set arrives joined into one call.
	// A node that is revoked, or was deleted and cannot enrol again, gets an empty Full set.
	Assign(*transport.Assignments)
	// WriteLogs writes a task's output until it ends, or ctx does. Its error goes to the reader.
	WriteLogs(ctx context.Context, task uint64, options api.LogOptions, w io.Writer) error
	// Prepare checks the node's part in a Commit, and starts nothing. Its error is the refusal. Calls may overlap.
	Prepare(context.Context, *transport.Prepare) error
	// Leased lets these exclusive tasks, which may not be assigned yet, run until then.
	Leased(tasks []uint64, until uptime.Instant)
	// Running describes the tasks that have a process and are not exclusive.
	Running() []transport.Running
	// Vitals is called for each renewal, and must be quick.
	Vitals() (load *float64, freeMemory *int64, gpus []api.GPUReading)
}

// Measured is a Node that has metrics and profiles.
type Measured interface {
	WriteMetrics(io.Writer) error
	WriteProfile(ctx context.Context, w io.Writer, name string, sample time.Duration) error
}

// Client reaches servers, as *transport.NodeClient does.
type Client interface {
	ClusterID() string
	Epoch() uint64
	OpenSession(ctx context.Context, address, unreachable string) (*transport.NodeSession, error)
	SendLogs(ctx context.Context, address string, stream uint64, write func(context.Context, io.Writer) error) error
}

// Config describes a node. It finds the servers through Pool or Servers if one is set, and
// otherwise through a port and a gossip member of its own.
type Config struct {
	Name string
	// DataDir keeps the node's identity, under uplink/. If it is empty, nothing is stored.
	DataDir string
	// Token may be nil once the node has enrolled.
	Token *transport.Token

	Bind, Advertise string
	Join            []string
	// Pool is the gossip member of the server that the node is part of.
	Pool *gossip.Pool
	// Servers are fixed addresses, for a node that does not gossip.
	Servers []string
	// NewClient, if set, stands in for the network, and the link opens no socket.
	NewClient func(transport.NodeConfig) Client

	Logger hclog.Logger
}

// Link is one node's connection to whichever server leads.
type Link struct {
	config Config
	log    hclog.Logger
	store  *store
	key    ed25519.PrivateKey
	boot   string
	client Client
	port   *transport.Port // nil unless the link owns it, and pool
	pool   *gossip.Pool
	// wake says that there may be something to send.
	wake chan struct{}
	// shortSessions counts those in a row that ended at once.
	shortSessions int
	crowd         crowd
	// serving is set while a session has brought the node its assignments.
	serving atomic.Bool

	mu      sync.Mutex
	facts   signedFacts
	tasks   ledger
	queries map[uint64]*query
	queryID uint64
	calls   []*call
	callID  uint64
}

// Open loads or makes the node's identity, and enters gossip. The caller must Close the link.
func Open(config Config) (*Link, error) {
	if err := transport.CheckNodeName(config.Name); err != nil {
		return nil, err
	}
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	l := &Link{config: config, log: config.Logger, pool: config.Pool, boot: rand.Text(), wake: make(chan struct{}, 1)}
	var err error
	if l.store, err = openStore(config, time.Now()); err != nil {
		return nil, err
	}
	identity := l.store.identity
	l.key = ed25519.NewKeyFromSeed(identity.Key)
	l.facts.sequence = identity.Run << sequenceBits
	l.callID = identity.Run << callBits
	node := transport.NodeConfig{
		Name: config.Name, Key: l.key, Membership: identity.membership(), Token: config.Token,
		ClusterID: identity.ClusterID, Epoch: identity.Epoch,
	}
	if l.client = transport.NewNodeClient(node); config.NewClient != nil {
		l.client = config.NewClient(node)
	}
	if l.pool == nil && len(config.Servers) == 0 {
		if err := l.enterGossip(); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

func (l *Link) enterGossip() (err error) {
	c, identity := l.config, l.store.identity
	if len(c.Join) == 0 && len(identity.Servers) == 0 {
		return errors.New("--join must name a member of the cluster")
	}
	if l.port, err = transport.Listen(transport.PortConfig{Bind: c.Bind, Advertise: c.Advertise, Join: c.Join, Logger: l.log}); err != nil {
		return err
	}
	l.pool, err = gossip.Start(gossip.Config{
		Port: l.port, Key: identity.membership().GossipKey, Join: c.Join, Known: identity.Servers, Logger: l.log,
	})
	l.port.Start()
	return err
}

// Close leaves gossip and releases the port, if they are the link's own. Run must have returned.
func (l *Link) Close() {
	if l.port != nil {
		if l.pool != nil {
			l.pool.Close()
		}
		l.port.Close()
	}
	l.store.close()
}

// Address is the host, without a port, that the node advertises. It is empty for one that does not gossip.
func (l *Link) Address() string {
	if l.pool == nil {
		return ""
	}
	return l.pool.Host()
}

func (l *Link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run keeps a session with the leader, from the first SetFacts on. When ctx ends it announces a restart
// and returns nil. It returns an error only for what trying again cannot cure.
func (l *Link) Run(ctx context.Context, node Node) error {
	if l.config.DataDir != "" && l.config.NewClient == nil {
		answering, stop := context.WithCancel(ctx)
		defer stop()
		go health.Serve(answering, l.config.DataDir, l.health, l.log)
	}
	if err := l.awaitFacts(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	var next *connection
	var from searchStart
	for revoked := false; ; {
		var err error
		if next == nil {
			next, err = l.search(ctx, from)
		}
		switch {
		case err == nil:
			revoked = false
			if next, from, err = l.serve(ctx, node, next); err != nil {
				return err
			}
		case errors.Is(err, transport.ErrRevoked):
			if !revoked {
				l.log.Error("this node is revoked; its tasks stop, and it gets no more")
				l.dropTasks(node)
			}
			revoked = true
			sleep(ctx, revokedRetry)
		case ctx.Err() == nil:
			// A node that once enrolled and is now refused was deleted, and its tasks run elsewhere.
			// But a state that was restored since may be from before the node enrolled.
			if known := l.store.identity; known.ClusterID != "" && known.Epoch == l.client.Epoch() {
				l.dropTasks(node)
			}
			return l.explain(err)
		}
		if next == nil && ctx.Err() != nil {
			return nil
		}
	}
}

func (l *Link) health() error {
	if !l.serving.Load() {
		return errors.New("the node has no session with a leader; its log says why")
	}
	return nil
}

func (l *Link) dropTasks(node Node) {
	none := &transport.Assignments{Revision: l.store.revision, Full: true}
	l.mu.Lock()
	l.tasks.assign(none)
	l.mu.Unlock()
	node.Assign(none)
}

func (l *Link) explain(refusal error) error {
	advice := "make a new token with `berth token create`"
	switch {
	case errors.Is(refusal, transport.ErrNameTaken):
		advice = fmt.Sprintf("choose another --name, or run `berth delete node %s` if that machine is gone", l.config.Name)
	case errors.Is(refusal, transport.ErrForeign):
		advice = "the token and --join must be for the same cluster"
	case errors.Is(refusal, transport.ErrBadName):
		advice = "choose another --name"
	}
	return fmt.Errorf("cannot enrol node %s: %w; %s", l.config.Name, refusal, advice)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
