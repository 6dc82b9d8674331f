package quorum

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

const (
	maxAppendEntries = 512
	// commitTimeout is how late an idle follower learns of a commit, and so how often it is woken.
	commitTimeout = 100 * time.Millisecond
	// handOverTimeout bounds the time that a stopping leader gives its successor.
	handOverTimeout = 2 * time.Second
	// waitingLogDelay keeps the passing states of an ordinary start out of the log.
	waitingLogDelay = 2 * time.Second
)

// Server is where a server is found.
type Server struct {
	ID      string `json:"id" msgpack:"i"`
	Address string `json:"address" msgpack:"a"`
}

func (s Server) raftAddress() raft.ServerAddress { return transport.RaftAddress(s.ID, s.Address) }

func serverAt(target raft.ServerAddress) Server {
	id, address := transport.SplitRaftAddress(target)
	return Server{id, address}
}

// Config is what a Quorum needs from the server around it.
type Config struct {
	Directory *Directory
	State     *fsm.FSM
	// Expect is how many servers must be present to found a cluster.
	Expect int
	// Address is where the others reach this server.
	Address string
	// Visible lists the servers that gossip believes alive.
	Visible func() []Server
	// Looked is closed once gossip has tried each address to join. No cluster is founded before.
	Looked <-chan struct{}
	// Dial reaches another server's ServePeer, and fails if a different id answers.
	Dial func(context.Context, Server) (net.Conn, error)
	// Stream makes Raft's connections, which must refuse other clusters and other ids.
	// It is called once the directory has a cluster id.
	Stream func() raft.StreamLayer
	// Lead runs for each term that this server leads, and returns once its context ends.
	Lead   func(context.Context, *Term)
	Logger hclog.Logger
}

// Quorum is one server's part in the cluster.
type Quorum struct {
	config  Config
	dir     *Directory
	id      string
	boot    string
	log     hclog.Logger
	peers   *peers
	machine *machine

	// node is nil until the server has a cluster. The fields below it are set first.
	node    atomic.Pointer[raft.Raft]
	network *network
	store   *store
	writes  *overlap

	waiting   atomic.Pointer[string]    // why there is no cluster yet
	stoodAt   atomic.Pointer[time.Time] // when this server last started an election early
	endedTerm atomic.Uint64             // a term whose leader is known to be gone

	leaderChanged signal
	gossipSignal  signal
	claims        atomic.Bool  // see report.Claims
	snapshotDue   atomic.Int64 // see report.SnapshotDue
	// failed receives what ends Run before its context does.
	failed chan error
	// closing is closed when Run begins to end, and stopped when it has.
	closing, stopped chan struct{}
}

// New makes a Quorum that can answer its peers. Run does the rest.
func New(config Config) *Quorum {
	q := &Quorum{
		config: config, dir: config.Directory, id: config.Directory.ID(), boot: randomHex(8), log: config.Logger,
		machine: newMachine(config.State), failed: make(chan error, 1), closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	q.peers = newPeers(func(ctx context.Context, id string) (net.Conn, error) { return config.Dial(ctx, q.Find(id)) })
	q.waiting.Store(new(""))
	q.stoodAt.Store(new(time.Time))
	return q
}

// Run founds or joins a cluster and takes part in it. When ctx ends it hands over any leadership, and returns.
func (q *Quorum) Run(ctx context.Context) error {
	defer close(q.stopped)
	defer q.peers.stop()
	if err := q.findCluster(ctx); err != nil || ctx.Err() != nil {
		return q.dir.explain(err)
	}
	if err := q.startRaft(); err != nil {
		return q.dir.explain(err)
	}

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){q.followLeadership, q.announceLeaders, q.compactLog, q.watchDisk, q.watchEpochs} {
		loops.Go(func() { loop(running) })
	}
	member, leave := context.WithCancel(ctx)
	loops.Go(func() { q.watchLeader(member) })
	var failure error
	select {
	case <-ctx.Done():
	case failure = <-q.failed:
	}
	leave()
	close(q.closing)

	q.handOver()
	stop()
	loops.Wait()
	if failure == nil {
		q.snapshotOnExit()
	} else if errors.Is(failure, errRemoved) {
		failure = nil
	}
	return q.dir.explain(errors.Join(failure, q.shutDownRaft(), q.store.Close()))
}

// fail ends Run, with the first error that it is given.
func (q *Quorum) fail(err error) {
	select {
	case q.failed <- err:
	default:
	}
}

func (q *Quorum) startRaft() (err error) {
	log := newQuietLog(q.log.Named("raft"))
	store, err := q.dir.openStore(q.log)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			store.Close()
		}
	}()
	stored := q.dir.identity()
	if !stored.HasLog {
		if err := q.dir.update(func(i *identity) { i.HasLog = true }); err != nil {
			return err
		}
	}
	if used, err := raft.HasExistingState(store, store, store.snapshots); err != nil {
		return err
	} else if !used && stored.Plan != nil {
		if err := store.seed(stored.Plan.Voters); err != nil {
			return err
		}
	}
	store.stopping, store.onDamage = q.closing, q.fail
	q.writes = &overlap{store: store, wanted: q.leadsOthers, stopping: q.closing, fail: q.fail}

	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raft.ServerID(q.id), log
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout
	config.CommitTimeout, config.MaxAppendEntries, config.BatchApplyCh = commitTimeout, maxAppendEntries, true
	config.SnapshotThreshold, config.TrailingLogs = math.MaxUint64, 0 // compactLog decides, by bytes.
	config.ShutdownOnRemove, config.NoLegacyTelemetry = false, true

	q.store = store
	q.network = q.newNetwork(log)
	node, err := raft.NewRaft(config, q.machine, &logCache{LogStore: q.writes}, q.writes, store.snapshots, q.network)
	if err != nil {
		q.network.Close()
		return err
	}
	q.node.Store(node)
	q.log.Info("taking part in a cluster", "cluster", stored.ClusterID)
	return nil
}

// shutDownRaft ends the connections first: Raft waits for every call to a frozen peer.
func (q *Quorum) shutDownRaft() error {
	done := q.raft().Shutdown()
	err := errors.Join(q.network.Close(), done.Error())
	_ = q.writes.settle() // Nothing in a failed write was acknowledged.
	return err
}

// leadsOthers reports whether this server leads, has room, and commits nothing without another voter.
func (q *Quorum) leadsOthers() bool {
	node := q.raft()
	return node != nil && node.State() == raft.Leader && !q.store.disk.full.Load() && len(q.voters()) > 1
}

func (q *Quorum) raft() *raft.Raft { return q.node.Load() }

func (q *Quorum) replicating(peer raft.ServerID, term uint64) bool {
	node := q.raft()
	return node != nil && node.State() == raft.Leader && node.CurrentTerm() == term &&
		slices.ContainsFunc(q.members(), func(m Member) bool { return m.ID == string(peer) })
}

// handOver passes leadership to another voter, if the others make a quorum without this server.
func (q *Quorum) handOver() {
	if voters := q.voters(); q.raft().State() == raft.Leader {
		q.handOverTo(q.heir(q.survey(context.Background(), voters, askTimeout).of(q.dir.lineage()), len(voters)))
	}
}

// heir is the most advanced of the other voters that answered and have room, if they are a quorum of so many.
// Raft's own choice may be a dead one.
func (q *Quorum) heir(reports reports, of int) Server {
	heirs := slices.DeleteFunc(q.others(q.voters()), func(s Server) bool { return reports[s.ID] == nil || reports[s.ID].DiskFull })
	if len(heirs) <= of/2 {
		return Server{}
	}
	return slices.MaxFunc(heirs, func(a, b Server) int { return cmp.Compare(reports[a.ID].LastIndex, reports[b.ID].LastIndex) })
}

func (q *Quorum) handOverTo(heir Server) {
	if heir.ID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), handOverTimeout)
	defer cancel()
	q.log.Info("handing over leadership", "to", NameOf(heir.ID))
	if err := await(ctx, q.raft().LeadershipTransferToServer(raft.ServerID(heir.ID), heir.raftAddress())); err != nil {
		q.log.Warn("could not hand over leadership", "error", err)
	}
}

func (q *Quorum) announceLeaders(ctx context.Context) {
	observations := make(chan raft.Observation, 1)
	observer := raft.NewObserver(observations, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	})
	q.raft().RegisterObserver(observer)
	defer q.raft().DeregisterObserver(observer)
	for last := ""; ; {
		q.leaderChanged.broadcast()
		if leader, ok := q.Leader(); ok && leader.ID != last {
			if last = leader.ID; last != q.id {
				q.log.Info("following", "leader", NameOf(last))
			}
			q.rememberServers()
		}
		select {
		case <-observations:
		case <-ctx.Done():
			return
		}
	}
}

// Leader is the server that leads, as far as this one knows. It may be this one.
func (q *Quorum) Leader() (Server, bool) {
	node := q.raft()
	if node == nil {
		return Server{}, false
	}
	_, id := node.LeaderWithID()
	if id == "" || q.endedTerm.Load() == node.CurrentTerm() {
		return Server{}, false
	}
	return q.Find(string(id)), true
}

// LeaderChanged is closed when Leader may have changed. Take it before calling Leader.
func (q *Quorum) LeaderChanged() <-chan struct{} { return q.leaderChanged.wait() }

// GossipChanged says that the visible servers may be different.
func (q *Quorum) GossipChanged() {
	q.gossipSignal.broadcast()
	q.rememberServers()
}

func (q *Quorum) rememberServers() {
	if len(q.members()) == 0 {
		return // Until Raft has started, the remembered addresses are the only ones of absent members.
	}
	var known []string
	for _, server := range q.others(everyone(q.members(), q.visible())) {
		known = append(known, q.Find(server.ID).Address)
	}
	slices.Sort(known)
	if !slices.Equal(known, q.dir.Known()) {
		if err := q.dir.update(func(i *identity) { i.Known = known }); err != nil {
			q.log.Warn("could not remember the other servers' addresses", "error", err)
		}
	}
}

// Find gives the address that gossip has for a server, or else the last that the cluster recorded.
func (q *Quorum) Find(id string) Server {
	for _, server := range append(q.visible(), everyone(q.members(), nil)...) {
		if server.ID == id {
			return server
		}
	}
	return Server{ID: id}
}

// visible always includes this server.
func (q *Quorum) visible() []Server {
	return append(q.others(q.config.Visible()), Server{q.id, q.config.Address})
}
