package quorum

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// heartbeatWait is how long a heartbeat waits for Raft's main loop, before it is answered in the loop's place.
const heartbeatWait = 100 * time.Millisecond

// inbox hands other servers' calls to Raft's main loop. A follower's loop stands still for each write to its disk,
// and one write can take five syncs. Heartbeats that queued behind that would have a healthy leader replaced.
//
// Raft's own fast path for them is not safe: it changes the term beside the main loop. This one changes nothing in Raft.
type inbox struct {
	node  func() *raft.Raft
	calls chan raft.RPC
	// heard is when a heartbeat was last answered here.
	heard  atomic.Pointer[time.Time]
	closed chan struct{}
	close  func()
}

func newInbox(transport *raft.NetworkTransport, node func() *raft.Raft) *inbox {
	in := &inbox{node: node, calls: make(chan raft.RPC), closed: make(chan struct{})}
	in.close = sync.OnceFunc(func() { close(in.closed) })
	in.heard.Store(new(time.Time))
	transport.SetHeartbeatHandler(in.takeHeartbeat)
	go func() {
		for {
			select {
			case call := <-transport.Consumer():
				in.deliver(call, nil)
			case <-in.closed:
				return
			}
		}
	}()
	return in
}

// deliver reports false if late comes first.
func (in *inbox) deliver(call raft.RPC, late <-chan time.Time) bool {
	select {
	case in.calls <- call:
	case <-in.closed:
	case <-late:
		return false
	}
	return true
}

func (in *inbox) takeHeartbeat(call raft.RPC) {
	arrived, beat := time.Now(), call.Command.(*raft.AppendEntriesRequest)
	if in.deliver(call, time.After(heartbeatWait)) {
		return
	}
	if !in.follows(beat) {
		in.deliver(call, nil)
		return
	}
	in.heard.Store(&arrived)
	call.Respond(&raft.AppendEntriesResponse{ProtocolVersion: raft.ProtocolVersionMax, Term: beat.Term, Success: true}, nil)
}

// follows reports whether the heartbeat is no news to Raft. A server that has stood still for longer than an append may take
// is of no use to its leader, and falls silent.
func (in *inbox) follows(beat *raft.AppendEntriesRequest) bool {
	node := in.node()
	if node == nil {
		return false
	}
	_, leader := node.LeaderWithID()
	return node.State() == raft.Follower && string(leader) == string(beat.ID) && node.CurrentTerm() == beat.Term && time.Since(node.LastContact()) < rpcTimeout
}

// silence is how long ago a leader was last heard from.
func (in *inbox) silence() time.Duration {
	return min(time.Since(in.node().LastContact()), time.Since(*in.heard.Load()))
}
