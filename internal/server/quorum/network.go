package quorum

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	// rpcTimeout must let the largest batch of entries cross.
	rpcTimeout = 10 * time.Second
	// holdCheckInterval is how often a held append checks that its term goes on.
	holdCheckInterval = 100 * time.Millisecond
)

// network is Raft's transport, less its traps. It embeds the concrete type,
// because an interface would hide pre-vote and Close.
type network struct {
	*raft.NetworkTransport
	inbox  *inbox
	writes *overlap
	// replicating says whether this server still leads in the term, with the peer as a member.
	replicating func(peer raft.ServerID, term uint64) bool

	mu sync.Mutex
	// held has a channel for each peer whose entries wait for it to answer a heartbeat.
	held map[raft.ServerID]chan struct{}
	// pause is set while a peer's replication is to stand still.
	pause atomic.Pointer[pause]
}

type pause struct {
	peer          raft.ServerID
	reached, over chan struct{}
}

// whilePaused runs do while the peer's replication waits before an append.
func (n *network) whilePaused(ctx context.Context, peer raft.ServerID, do func() error) error {
	p := &pause{peer, make(chan struct{}), make(chan struct{})}
	n.pause.Store(p)
	defer close(p.over)
	defer n.pause.Store(nil)
	select {
	case <-p.reached:
		return do()
	case <-time.After(rpcTimeout):
		return errors.New("its replication is busy")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pause) wait() {
	select {
	case p.reached <- struct{}{}:
		<-p.over
	case <-p.over:
	}
}

func (q *Quorum) newNetwork(log hclog.Logger) *network {
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                  q.config.Stream(),
		Logger:                  log,
		MaxPool:                 3,
		MaxRPCsInFlight:         1, // A pipeline can block for good after a rejected append.
		Timeout:                 rpcTimeout,
		MsgpackUseNewTimeFormat: true,
	})
	return &network{
		NetworkTransport: transport, inbox: newInbox(transport, q.raft),
		writes: q.writes, replicating: q.replicating, held: map[raft.ServerID]chan struct{}{},
	}
}

// Consumer is where Raft's main loop takes its calls from.
func (n *network) Consumer() <-chan raft.RPC { return n.inbox.calls }

// SetHeartbeatHandler declines Raft's fast path, for the inbox's.
func (n *network) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntries holds a failure back until the peer answers a heartbeat again. Raft
// counts failures and backs off for up to ten seconds, which a returning server would sit out.
func (n *network) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	heartbeat := request.PrevLogEntry == 0 && request.LeaderCommitIndex == 0 && len(request.Entries) == 0
	if p := n.pause.Load(); p != nil && p.peer == id && !heartbeat {
		p.wait()
	}
	err := n.appendBesideWrite(id, target, request, response)
	switch {
	case heartbeat && err == nil:
		n.release(id)
	case !heartbeat && err != nil:
		n.hold(id, request.Term)
	}
	return err
}

// appendBesideWrite succeeds only once the entries are on this server's disk too.
// A leader that cannot write them falls silent, so that another takes over.
func (n *network) appendBesideWrite(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if n.writes.stalled() {
		return errLogStalled
	}
	if err := n.NetworkTransport.AppendEntries(id, target, request, response); err != nil || len(request.Entries) == 0 {
		return err
	}
	return n.writes.written(request.Entries[len(request.Entries)-1].Index)
}

func (n *network) hold(id raft.ServerID, term uint64) {
	n.mu.Lock()
	if n.held[id] == nil {
		n.held[id] = make(chan struct{})
	}
	released := n.held[id]
	n.mu.Unlock()
	for n.replicating(id, term) {
		select {
		case <-released:
			return
		case <-time.After(holdCheckInterval):
		}
	}
	n.release(id)
}

func (n *network) release(id raft.ServerID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if released := n.held[id]; released != nil {
		close(released)
		delete(n.held, id)
	}
}

// standNow starts an election here, with the message by which a leader hands over.
func (n *network) standNow(self raft.ServerID) error {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(self), Addr: []byte(n.LocalAddr())}
	return n.TimeoutNow(self, n.LocalAddr(), &raft.TimeoutNowRequest{RPCHeader: header}, new(raft.TimeoutNowResponse))
}

// Close also ends the pooled connections, which the library leaves open.
func (n *network) Close() error {
	defer n.CloseStreams()
	n.inbox.close()
	return n.NetworkTransport.Close()
}
