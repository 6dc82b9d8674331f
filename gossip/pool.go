package gossip

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/vmihailenco/msgpack/v5"

	"berth.dev/berth/transport"
)

const (
	// announceWait bounds the wait for a change of our meta to be sent.
	announceWait = 500 * time.Millisecond
	// nodeMetaSize is the room that a node's id and digest, and Leaving, add to a meta.
	nodeMetaSize = 80
)

// Config describes the local member.
type Config struct {
	// Port stays the caller's to start and close.
	Port *transport.Port
	Key  transport.GossipKey
	// Join has addresses or DNS names of any members, this one included. They are tried for ever.
	Join []string
	// Known has addresses remembered from an earlier run. They are tried as lost members' are.
	Known []string
	// ServerID is set on a server. A member becomes a node by Announce.
	ServerID string
	// OnChange is called when Failed or Envelope has a new answer for the node. It must not block.
	OnChange func(nodeID string)
	Logger   hclog.Logger
}

// Pool is the local member of the gossip pool, and its view of the others.
type Pool struct {
	config Config
	log    hclog.Logger
	boot   string
	list   *memberlist.Memberlist
	wire   *wire
	joiner *joiner
	relay  *relay
	// announce asks for self to be gossiped.
	announce chan struct{}
	cancel   context.CancelFunc
	running  sync.WaitGroup
	closing  sync.Once

	// mu is taken under memberlist's lock, so memberlist must not be called with it held.
	mu             sync.Mutex
	self           meta
	table          table
	servers        []Member
	serversChanged chan struct{}
}

// Start begins to gossip, and to look for other members. It does not wait for any.
func Start(config Config) (*Pool, error) {
	p := &Pool{
		config: config, log: config.Logger, boot: rand.Text(), announce: make(chan struct{}, 1),
		self:  meta{ServerID: config.ServerID, Started: time.Now().UnixNano()},
		table: newTable(), serversChanged: make(chan struct{}),
	}
	if p.log == nil {
		p.log = hclog.NewNullLogger()
	}
	if len(delegate{p}.NodeMeta(0))+nodeMetaSize > memberlist.MetaMaxSize {
		return nil, errors.New("the server's id is too long to gossip")
	}
	var err error
	if p.joiner, err = newJoiner(p); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel, p.relay = cancel, newRelay(p)
	p.wire = &wire{
		ctx: ctx, port: config.Port, streams: config.Port.GossipStreams(config.Key),
		packets: make(chan *memberlist.Packet), conns: make(chan net.Conn),
	}
	if p.list, err = memberlist.Create(p.memberlistConfig()); err != nil {
		cancel()
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	p.running.Go(p.wire.readPackets)
	p.running.Go(p.wire.acceptStreams)
	p.running.Go(func() { p.sendAnnouncements(ctx) })
	p.running.Go(func() { p.relay.run(ctx) })
	p.running.Go(func() { p.joiner.run(ctx) })
	return p, nil
}

func (p *Pool) memberlistConfig() *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name, c.Transport, c.SecretKey = p.boot, p.wire, p.config.Key[:]
	c.Delegate, c.Events, c.Alive = delegate{p}, delegate{p}, delegate{p}
	// Among ten members a failure is known in about 3.5 s, well inside the 6 s of two missed
	// renewals. A false alarm costs nothing, because a current lease vetoes it.
	c.ProbeInterval, c.ProbeTimeout = 500*time.Millisecond, 250*time.Millisecond
	c.SuspicionMaxTimeoutMult, c.AwarenessMaxMultiplier = 2, 4
	c.GossipInterval, c.PushPullInterval = 100*time.Millisecond, 15*time.Second
	c.EnableCompression, c.MsgpackUseNewTimeFormat = false, true
	// It logs an error for every stray packet and failed probe.
	c.Logger = p.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Trace})
	return c
}

func (p *Pool) sendAnnouncements(ctx context.Context) {
	for {
		select {
		case <-p.announce:
			p.sendMeta()
		case <-ctx.Done():
			return
		}
	}
}

func (p *Pool) sendMeta() {
	// After a timeout the message stays queued.
	if err := p.list.UpdateNode(announceWait); err != nil {
		p.log.Debug("an announcement is slow to go out", "error", err)
	}
}

// Close tells the others that this member stops on purpose, so that Failed stays false for it, and stops.
func (p *Pool) Close() { p.stop(true) }

func (p *Pool) stop(announce bool) {
	p.closing.Do(func() {
		if announce {
			p.mu.Lock()
			p.self.Leaving = true
			p.mu.Unlock()
			p.sendMeta()
		}
		p.cancel()
		_ = p.list.Shutdown() // always nil
		p.running.Wait()
	})
}

// Host is the local member's advertised address, without the port.
func (p *Pool) Host() string { return p.config.Port.Host() }

// Failed reports whether gossip saw the node fail, and has not seen it return.
func (p *Pool) Failed(nodeID string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.table.hasFailed(nodeID)
}

// Servers gives the live servers in order of id, this one included.
func (p *Pool) Servers() []Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.servers)
}

// ServersChanged is closed when Servers next changes. Call it first.
func (p *Pool) ServersChanged() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.serversChanged
}

// ServerAddress gives a live server's address, or "".
func (p *Pool) ServerAddress(id string) string {
	for _, server := range p.Servers() {
		if server.ServerID == id {
			return server.Address
		}
	}
	return ""
}

// update replaces the member with this boot id by next, or removes it if that is nil.
func (p *Pool) update(boot string, next *member, crashed bool) {
	p.mu.Lock()
	var nodeIDs []string
	for _, m := range []*member{p.table.live[boot], next} {
		if m != nil && m.NodeID != "" && !slices.Contains(nodeIDs, m.NodeID) {
			nodeIDs = append(nodeIDs, m.NodeID)
		}
	}
	failedBefore := slices.ContainsFunc(nodeIDs, p.table.hasFailed)
	old := p.table.remove(boot, crashed, time.Now())
	if next != nil {
		p.table.add(next)
	}
	changed := failedBefore != slices.ContainsFunc(nodeIDs, p.table.hasFailed)
	if old != nil && old.ServerID != "" || next != nil && next.ServerID != "" {
		p.refreshServers()
	}
	p.mu.Unlock()
	for _, id := range nodeIDs {
		p.relay.review(id)
		if changed {
			p.changed(id)
		}
	}
}

func (p *Pool) refreshServers() {
	if servers := p.table.liveServers(); !slices.Equal(servers, p.servers) {
		p.servers = servers
		close(p.serversChanged)
		p.serversChanged = make(chan struct{})
	}
}

func (p *Pool) changed(nodeID string) {
	if p.config.OnChange != nil {
		p.config.OnChange(nodeID)
	}
}

// delegate keeps memberlist's callbacks out of Pool's own methods. They run under its node lock.
type delegate struct{ pool *Pool }

func (d delegate) NodeMeta(int) []byte {
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	data, _ := msgpack.Marshal(&d.pool.self) // strings and numbers always encode
	return data
}

func (d delegate) NotifyAlive(node *memberlist.Node) error {
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	if len(node.Name) != len(d.pool.boot) || len(node.Meta) > memberlist.MetaMaxSize {
		return errors.New("not a berth member")
	}
	if len(d.pool.table.live) >= maxMembers && d.pool.table.live[node.Name] == nil {
		return fmt.Errorf("over %d members", maxMembers)
	}
	_, err := parseMeta(node.Meta)
	return err
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	var next *member
	if m, err := parseMeta(node.Meta); err == nil && !m.Leaving {
		next = &member{meta: *m, boot: node.Name, address: node.Address()}
	}
	d.pool.update(node.Name, next, false)
}

func (d delegate) NotifyUpdate(node *memberlist.Node) { d.NotifyJoin(node) }
func (d delegate) NotifyLeave(node *memberlist.Node)  { d.pool.update(node.Name, nil, true) }

// Nothing rides on memberlist's own messages: they are small, and may be dropped without notice.
func (delegate) NotifyMsg([]byte)                {}
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
