package leader

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

const (
	// queuedAnswers bounds the messages, other than assignments, that wait for one node.
	queuedAnswers = 64
	maxBootLength = 64
)

// session is the leader's end of one node's connection.
type session struct {
	member *member
	ctx    context.Context
	end    context.CancelFunc
	// over is closed once nothing more of this session can reach the state.
	over    chan struct{}
	wake    signal
	answers chan *transport.LeaderMessage
	// Most nodes need neither leases nor checkpoints, so those loops start when first wanted.
	leases      leases
	checkpoints chan *transport.CheckpointCall
	storing     sync.WaitGroup
	// prepared has the Commits that the node has been asked to prepare. It is the sender's own.
	prepared []uint64

	mu      sync.Mutex
	renewed uint64
	// full asks for the whole set of assignments. changed has the tasks to send otherwise, and loses its repeats before it grows.
	full    bool
	changed []uint64
	// inLine is set while the node waits for its turn to hear of them.
	inLine bool
	// sends counts the times that the sender has taken what is due.
	sends uint64
}

// Admit says whether a node may have a session.
func (l *Leader) Admit(peer transport.Peer) error {
	_, err := l.admit(peer)
	return err
}

func (l *Leader) admit(peer transport.Peer) (*fsm.Node, error) {
	view := l.config.State.View()
	if view.NodeRevoked(peer.Name, peer.ID) {
		return nil, transport.ErrRevoked
	}
	if n := view.Node(peer.Name); n != nil && bytes.Equal(n.PublicKey, peer.PublicKey) {
		return n, nil
	}
	return nil, transport.ErrUnknownNode
}

// ServeSession talks with a node until either side ends the session. A node's new session ends its old one.
func (l *Leader) ServeSession(peer transport.Peer, channel *transport.LeaderSession) error {
	defer channel.Close()
	s := &session{over: make(chan struct{}), wake: newSignal(), answers: make(chan *transport.LeaderMessage, queuedAnswers), full: true}
	s.leases.due = newSignal()
	s.ctx, s.end = context.WithCancel(context.Background())
	defer close(s.over)
	defer s.storing.Wait()
	defer s.end()
	context.AfterFunc(s.ctx, func() { _ = channel.Close() })

	if err := l.attach(peer, s); err != nil {
		return err
	}
	defer l.fleet.update(s.member, func() {
		if s.member.session == s {
			s.member.session, s.member.connected = nil, false
		}
	})
	if err := l.hearOut(s, channel); err != nil {
		return err
	}
	go func() {
		defer s.end()
		l.send(s, channel)
	}()
	s.wake.raise()
	for {
		message, err := s.next(channel)
		if s.ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		if err := l.receive(s, message); err != nil {
			l.config.Logger.Warn("ending a node's session", "node", peer.Name, "error", err)
			return err
		}
	}
}

// attach makes s the node's session, and waits for the last one to be over, so that its reports come first.
func (l *Leader) attach(peer transport.Peer, s *session) error {
	f := l.fleet
	f.mu.Lock()
	// Admitted under the lock: the dispatcher, which ends the sessions of barred nodes, takes it too.
	n, err := l.admit(peer)
	if f.closed {
		err = fsm.ErrNotLeader
	}
	if err != nil {
		f.mu.Unlock()
		return err
	}
	s.member = f.member(n)
	previous := s.member.session
	s.member.session = s
	close(f.attached)
	f.attached = make(chan struct{})
	f.mu.Unlock()
	if previous != nil {
		previous.end()
		<-previous.over
	}
	return nil
}

func (l *Leader) receive(s *session, message *transport.NodeMessage) error {
	if message.Facts != nil || message.Renewal != nil || message.Restarting {
		if err := l.renew(s, message); err != nil {
			return err
		}
	}
	l.reports.add(s.ctx, s.member.name, message.Reports)
	if message.Receipt != nil {
		l.preparations.take(s.member.name, message.Receipt)
	}
	if message.Checkpoint != nil {
		if err := l.queueCheckpoint(s, message.Checkpoint); err != nil {
			return err
		}
	}
	if query := message.Endpoints; query != nil {
		s.answer(s.ctx, &transport.LeaderMessage{Endpoints: endpoints(l.config.State.View(), s.member.name, query)})
	}
	return nil
}

// renew counts a node's renewal, facts and notice of a restart.
func (l *Leader) renew(s *session, message *transport.NodeMessage) error {
	m, now := s.member, time.Now()
	n := l.config.State.View().Node(m.name)
	if n == nil {
		return transport.ErrUnknownNode
	}
	var takeFacts func()
	if message.Facts != nil {
		facts, err := checkFacts(message.Facts, n, n.FactsSequence)
		if err != nil {
			return fmt.Errorf("its facts: %w", err)
		}
		// The TTL counts from now, so that clock skew cannot expire a live node.
		takeFacts = func() { m.facts, m.sequence, m.vitals.FactsExpireAt = facts.JSON, facts.Sequence, now.Add(facts.TTL) }
	}
	renewal := message.Renewal
	if renewal != nil && renewal.Load != nil && !(0 <= *renewal.Load && *renewal.Load <= 1) {
		return errors.New("its load is not from 0 to 1")
	}
	if renewal != nil && len(renewal.GPUs) > api.MaxEntries {
		return errors.New("it reports on too many GPUs")
	}
	if len(message.Boot) > maxBootLength {
		return errors.New("its boot id is too long")
	}
	l.fleet.update(m, func() {
		m.boot = cmp.Or(message.Boot, m.boot)
		if takeFacts != nil {
			takeFacts()
		}
		if renewal != nil {
			m.vitals.Load, m.vitals.FreeMemory, m.gpus = renewal.Load, renewal.FreeMemory, renewal.GPUs
		}
		m.renewed, m.heard, m.connected, m.restarting = now, true, true, message.Restarting
	})
	if renewal != nil {
		s.note(func() { s.renewed = renewal.Sequence })
		s.leases.renew(renewal.Sequence)
	}
	return nil
}

// note changes what is to be sent, and wakes the sender.
func (s *session) note(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.wake.raise()
}

func (s *session) takeDue() (renewed uint64, full bool, changed []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	renewed, full, changed = s.renewed, s.full, s.changed
	s.renewed, s.full, s.changed, s.sends = 0, false, nil, s.sends+1
	return renewed, full, changed
}

func (s *session) answer(ctx context.Context, message *transport.LeaderMessage) {
	select {
	case s.answers <- message:
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
}

// send is the session's one writer. A slow node holds up nothing but this.
func (l *Leader) send(s *session, channel *transport.LeaderSession) {
	for {
		select {
		case <-s.ctx.Done():
			return
		case message := <-s.answers:
			if channel.Send(message) != nil {
				return
			}
			continue
		case <-s.wake:
		}
		renewed, full, changed := s.takeDue()
		view := l.config.State.View()
		parts, exclusive := l.assignments(view, s.member.name, full, changed)
		if exclusive {
			s.leases.start.Do(func() { go l.grantLeases(s) })
			s.leases.due.raise()
		}
		message := transport.LeaderMessage{Renewed: renewed}
		// A node that gossip cannot reach lives by its renewals alone, so it must not wait its turn.
		if renewed != 0 && !l.config.Gossip.Failed(s.member.id) {
			message.Crowd = crowdTime(view.NodeCount(), view.LiveTaskCount(), l.cores)
		}
		for _, part := range parts {
			if message.Assignments = part; channel.Send(&message) != nil {
				return
			}
			message = transport.LeaderMessage{}
		}
		if message.Renewed != 0 && channel.Send(&message) != nil {
			return
		}
		for _, prepare := range l.preparations.unsent(s.member.name, &s.prepared) {
			if channel.Send(&transport.LeaderMessage{Prepare: prepare}) != nil {
				return
			}
		}
	}
}

// endpoints answers a task's question about a workload of its own namespace.
func endpoints(view *fsm.View, node string, query *transport.EndpointsQuery) *transport.EndpointsAnswer {
	answer := &transport.EndpointsAnswer{ID: query.ID}
	asker := view.TaskOn(node, query.Task)
	if asker == nil || !asker.Live() || asker.Template.Unknown || view.Workload(api.Key(asker.Template.Namespace, query.Workload)) == nil {
		return answer
	}
	answer.Found = true
	for t := range view.TasksOf(asker.Template.Namespace, query.Workload) {
		if t.Serving() {
			answer.Endpoints = append(answer.Endpoints, t.Object().(*api.Task).Endpoints()...)
		}
	}
	api.SortEndpoints(answer.Endpoints)
	return answer
}
