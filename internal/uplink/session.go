package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

const (
	// When a renewal has had no answer for firstPatience, the node asks the other servers who leads,
	// and keeps the session meanwhile. Each false alarm doubles the time, to spare a busy cluster.
	firstPatience = time.Second
	// The node hangs up after this many renewals in a row without a word from the leader.
	maxUnanswered = 3
	// farewellTimeout bounds the announcement of a restart.
	farewellTimeout = time.Second
	// A session that ends sooner than shortSession is followed by a pause.
	shortSession = time.Second
)

var (
	errSilent   = errors.New("the leader does not answer")
	errReplaced = errors.New("another server leads")
)

// session is one connection's state. run sends, and read receives.
type session struct {
	*connection
	link *Link
	node Node

	// heard says that the leader has spoken since the latest renewal, and busy that the node has
	// not listened, because it was acting on assignments.
	heard, busy atomic.Bool
	// synced says that the full set has arrived, so reports can go.
	synced atomic.Bool
	// asking ends the search for another leader, while there is one.
	asking atomic.Pointer[context.CancelFunc]

	// opened is closed when synced is set.
	opened   chan struct{}
	receipts chan *transport.Receipt
	renewed  renewalTimes

	// These are run's.
	running    []transport.Running
	renewals   uint64
	unanswered int
	sentFacts  uint64

	// These are read's.
	full       *transport.Assignments
	logStreams atomic.Int32
	prepares   atomic.Int32
}

// serve runs a session to its end. It gives a session with a newer leader if it found one, and
// otherwise where to look next.
func (l *Link) serve(ctx context.Context, node Node, c *connection) (next *connection, from searchStart, err error) {
	if err := l.store.pin(l.client.ClusterID(), l.client.Epoch()); err != nil {
		c.Close()
		return nil, from, fmt.Errorf("store the cluster's id: %w", err)
	}
	l.log.Info("connected to the leader", "address", c.leader)
	s := &session{connection: c, link: l, node: node, opened: make(chan struct{}), receipts: make(chan *transport.Receipt)}
	if l.store.revision < api.EpochStart(l.store.identity.Epoch) {
		s.running = newest(node.Running())
	}
	began := time.Now()
	live, end := context.WithCancelCause(context.Background())
	finished := make(chan struct{})
	go func() {
		end(s.read(live))
		close(finished)
	}()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(farewellTimeout, func() { c.Close() }) })
	next, cause := s.run(ctx, live)
	stop()
	end(cause)
	c.Close()
	<-finished
	l.serving.Store(false)
	if cause = context.Cause(live); ctx.Err() == nil {
		l.log.Info("lost the leader", "address", c.leader, "cause", cause)
	}
	if from.prefer = c.leader; errors.Is(cause, errSilent) || errors.Is(cause, errStale) {
		from = searchStart{unreachable: c.leader}
	}
	if l.shortSessions++; time.Since(began) >= shortSession {
		l.shortSessions = 0
	}
	if next == nil {
		sleep(ctx, backoff(l.shortSessions)+l.crowd.turn())
	}
	return next, from, nil
}

// newest keeps as many tasks as fit in a message. A restored state is least likely to know those.
func newest(running []transport.Running) []transport.Running {
	slices.SortFunc(running, func(a, b transport.Running) int { return cmp.Compare(b.ID, a.ID) })
	size := 0
	for i, task := range running {
		if size += len(task.Spec); i == transport.MaxRunning || size > transport.MaxFrame/4 {
			return running[:i]
		}
	}
	return running
}

// run sends until the session is over or ctx ends.
func (s *session) run(ctx, live context.Context) (next *connection, err error) {
	renew, patience := time.NewTicker(transport.RenewEvery), firstPatience
	overdue := time.NewTimer(patience + s.link.crowd.turn())
	serversChanged := s.link.serversChanged()
	var found chan *connection // not nil while the other servers are being asked
	defer func() {
		if s.stopAsking(); found != nil {
			next = <-found
		}
	}()
	err = s.flush(&transport.NodeMessage{Boot: s.link.boot, Renewal: s.renewal(), Running: s.running})
	s.rememberServers()
	for err == nil {
		select {
		case <-s.link.wake:
			err = s.flush(&transport.NodeMessage{})
		case receipt := <-s.receipts:
			err = s.flush(&transport.NodeMessage{Receipt: receipt})
		case <-renew.C:
			if !s.silent() {
				s.unanswered = 0
			} else if s.unanswered++; s.unanswered >= maxUnanswered {
				return nil, errSilent
			}
			if s.unanswered == 0 {
				overdue.Reset(patience + s.link.crowd.turn())
			}
			err = s.flush(&transport.NodeMessage{Renewal: s.renewal()})
		case <-overdue.C:
			if s.silent() && found == nil {
				found = s.askAround(live)
			}
		case other := <-found:
			if found = nil; other != nil {
				return other, errReplaced
			}
			patience = min(2*patience, 2*transport.RenewEvery)
		case <-serversChanged:
			serversChanged = s.link.serversChanged()
			s.rememberServers()
		case <-live.Done():
			return nil, context.Cause(live)
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), s.flush(&transport.NodeMessage{}), s.Send(&transport.NodeMessage{Restarting: true}))
		}
	}
	return nil, err
}

func (s *session) silent() bool { return !s.heard.Load() && !s.busy.Load() }

func (s *session) renewal() *transport.Renewal {
	s.renewals++
	load, free, gpus := s.node.Vitals()
	s.heard.Store(false)
	s.renewed.note(s.renewals, uptime.Now())
	return &transport.Renewal{Sequence: s.renewals, Load: load, FreeMemory: free, GPUs: gpus}
}

// flush sends m with all else that is due. What comes due during one write goes together in the next.
func (s *session) flush(m *transport.NodeMessage) error {
	l := s.link
	l.mu.Lock()
	if m.Renewal != nil {
		l.refreshFacts(time.Now())
	}
	if s.sentFacts != l.facts.sequence {
		m.Facts, s.sentFacts = l.facts.envelope, l.facts.sequence
	}
	if s.synced.Load() {
		m.Reports, m.Endpoints, m.Checkpoint = l.tasks.take(), l.nextQuery(s), l.nextCall(s)
		if len(l.tasks.unsent) > 0 || m.Endpoints != nil || m.Checkpoint != nil {
			l.signal()
		}
	}
	l.mu.Unlock()
	if m.Renewal == nil && m.Facts == nil && len(m.Reports) == 0 && m.Endpoints == nil && m.Checkpoint == nil && m.Receipt == nil {
		return nil
	}
	return s.Send(m)
}

// askAround looks for a leader other than this session's, until that one speaks. The channel gets one value.
func (s *session) askAround(ctx context.Context) chan *connection {
	ctx, cancel := context.WithCancel(ctx)
	s.asking.Store(&cancel)
	if !s.silent() {
		cancel()
	}
	found := make(chan *connection, 1)
	go func() {
		defer cancel()
		// A refusal will be met again, once this session has ended.
		other, _ := s.link.search(ctx, searchStart{unreachable: s.leader, skip: s.leader})
		found <- other
	}()
	return found
}

func (s *session) stopAsking() {
	if cancel := s.asking.Swap(nil); cancel != nil {
		(*cancel)()
	}
}

func (s *session) rememberServers() {
	if err := s.link.store.remember(union([]string{s.leader}, s.link.liveServers())); err != nil {
		s.link.log.Warn("cannot store the servers' addresses", "error", err)
	}
}
