package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

const simulatedClusterID = "simulated"

// simulatedClient is how one run of an agent reaches the servers.
type simulatedClient struct {
	*agentRun
	peer transport.Peer
}

func (r *agentRun) newClient(config transport.NodeConfig) *simulatedClient {
	public := config.Key.Public().(ed25519.PublicKey)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.id = transport.NodeID(public)
	return &simulatedClient{r, transport.Peer{Role: transport.RoleNode, Name: config.Name, ID: r.id, PublicKey: public}}
}

func (*simulatedClient) ClusterID() string { return simulatedClusterID }
func (*simulatedClient) Epoch() uint64     { return 0 }

func (*simulatedClient) SendLogs(context.Context, string, uint64, func(context.Context, io.Writer) error) error {
	return errors.ErrUnsupported
}

// OpenSession reaches any server that believes that it leads.
func (c *simulatedClient) OpenSession(ctx context.Context, address, _ string) (*transport.NodeSession, error) {
	if !c.travel(ctx, time.Now().Add(c.lag())) {
		return nil, ctx.Err()
	}
	c.mu.Lock()
	t, current := c.leading[slices.Index(simulatedServers, address)], c.current
	c.mu.Unlock()
	switch {
	case t != nil && t.ctx.Err() == nil:
	case current != nil:
		return nil, &transport.Redirect{Leader: current.proof.Server}
	default:
		sleep(ctx, transport.LeaderWait)
		return nil, transport.ErrNoLeader
	}
	if t.leader.Admit(c.peer) != nil {
		enrol := &fsm.Enrol{Name: c.peer.Name, NodeID: c.peer.ID, PublicKey: c.peer.PublicKey, Trust: api.TrustPaired}
		if _, err := t.propose(ctx, &fsm.Command{Enrol: enrol}); err != nil {
			return nil, err
		}
	}
	up, down := newStream(), newStream()
	c.mu.Lock()
	c.streams = []*stream{up, down}
	c.mu.Unlock()
	go t.leader.ServeSession(c.peer, transport.NewChannel[transport.NodeMessage, transport.LeaderMessage](c.newEnd(up, down, new(atomic.Bool)))) //nolint:errcheck // the node sees it end
	return transport.NewChannel[transport.LeaderMessage, transport.NodeMessage](c.newEnd(down, up, &c.killed)), nil
}

// travel waits until a message is due, and then for as long as the machine is cut off.
func (m *simulatedMachine) travel(ctx context.Context, due time.Time) bool {
	for sleep(ctx, time.Until(due)) {
		m.mu.Lock()
		due = m.cutUntil
		m.mu.Unlock()
		if !due.After(time.Now()) {
			return true
		}
	}
	return false
}

func (m *simulatedMachine) cutOff(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.note("%s is cut off for %s", m.name, d); time.Until(m.cutUntil) < d {
		m.cutUntil = time.Now().Add(d)
	}
	m.goSilent(d)
	m.after(d, func() {})
}

// loseMessages breaks one direction of the latest session, and tells neither end.
func (m *simulatedMachine) loseMessages() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams != nil {
		m.note("the session of %s loses messages", m.name)
		m.pick(m.streams...).lost.Store(true)
	}
}

// stream is one direction of a session. As on TCP, order is kept, and after one lost message all are lost.
type stream struct {
	frames chan frame
	lost   atomic.Bool
}

func newStream() *stream { return &stream{frames: make(chan frame, 64)} }

// frame is one message, or with no data the end.
type frame struct {
	data []byte
	due  time.Time
}

// sessionEnd is as much of a net.Conn as a session uses.
type sessionEnd struct {
	net.Conn
	machine *simulatedMachine
	ctx     context.Context
	close   context.CancelFunc
	in, out *stream
	// gagged is set once its process has been killed.
	gagged *atomic.Bool
	unread []byte
}

func (m *simulatedMachine) newEnd(in, out *stream, gagged *atomic.Bool) *sessionEnd {
	ctx, cancel := context.WithCancel(m.ctx)
	return &sessionEnd{machine: m, ctx: ctx, close: cancel, in: in, out: out, gagged: gagged}
}

func (e *sessionEnd) SetWriteDeadline(time.Time) error { return nil }

func (e *sessionEnd) send(data []byte) {
	select {
	case e.out.frames <- frame{data, time.Now().Add(e.machine.lag())}:
	default:
		e.out.lost.Store(true)
	}
}

func (e *sessionEnd) Write(data []byte) (int, error) {
	if e.ctx.Err() != nil || e.gagged.Load() {
		return 0, net.ErrClosed
	}
	for again := true; again; again = e.machine.faulty(30) {
		e.send(slices.Clone(data))
	}
	return len(data), nil
}

func (e *sessionEnd) Read(into []byte) (int, error) {
	for len(e.unread) == 0 {
		select {
		case <-e.ctx.Done():
			return 0, net.ErrClosed
		case next := <-e.in.frames:
			if !e.machine.travel(e.ctx, next.due) || e.in.lost.Load() {
				continue
			}
			if e.unread = next.data; next.data == nil {
				return 0, io.EOF
			}
		}
	}
	count := copy(into, e.unread)
	e.unread = e.unread[count:]
	return count, nil
}

func (e *sessionEnd) Close() error {
	e.close()
	e.send(nil)
	return nil
}
