package leader

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// messagesPerCore is how many nodes a second the leader tells of changes. A message costs far more than a task in it,
// so past this rate nodes wait in line, and each then gets all that has changed for it.
const messagesPerCore = 1000

// dispatch tells each node's session which of its tasks have changed, and ends the sessions of nodes that are barred or dead.
func (l *Leader) dispatch(ctx context.Context) error {
	f, perSecond := l.fleet, messagesPerCore*l.cores
	messages := rate.NewLimiter(rate.Limit(perSecond), 4*perSecond)
	return l.follow(ctx, func(batch fsm.Batch) {
		changed := map[string][]uint64{}
		for _, change := range batch.Changes {
			switch record := change.Latest().(type) {
			case *fsm.Task:
				old, _ := change.Old.(*fsm.Task)
				if old == nil || old.Generation != record.Generation || old.Live() != record.Live() {
					changed[record.Node] = append(changed[record.Node], record.ID)
				}
			case *fsm.Node:
				old, _ := change.Old.(*fsm.Node)
				f.observeNode(old, record, change.New == nil)
			case *fsm.Revocation:
				f.hangUpOnBarred(batch.View)
			}
		}
		for node, ids := range changed {
			if s := f.sessionOf(node); s != nil {
				s.tasksChanged(ids, messages)
			}
		}
	}, func(view *fsm.View) {
		f.hangUpOnBarred(view)
		for n := range fsm.All[*fsm.Node](view, "") {
			if s := f.sessionOf(n.Key()); s != nil {
				s.note(func() { s.full = true })
			}
		}
	})
}

// tasksChanged has the tasks sent when the node's turn comes, which is at once unless the leader is flooded.
func (s *session) tasksChanged(ids []uint64, messages *rate.Limiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.changed)+len(ids) > cap(s.changed) {
		s.changed = distinct(s.changed)
		s.changed = slices.Grow(s.changed, len(ids)+max(len(s.changed), 8))
	}
	if s.changed = append(s.changed, ids...); !s.inLine {
		s.joinLine(messages)
	}
}

// joinLine needs s.mu. The answer to a renewal carries all that has changed, and so uses up the node's turn.
func (s *session) joinLine(messages *rate.Limiter) {
	wait, sends := messages.Reserve().Delay(), s.sends
	if s.inLine = wait > 0; !s.inLine {
		s.wake.raise()
		return
	}
	time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.inLine = false; s.sends == sends {
			s.wake.raise()
		} else if len(s.changed) > 0 {
			s.joinLine(messages)
		}
	})
}

func distinct(ids []uint64) []uint64 {
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (f *fleet) observeNode(old, n *fsm.Node, removed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch m := f.members[n.Key()]; {
	case old == nil && !f.closed:
		f.rejudge(f.member(n))
	case m == nil || m.id != n.ID:
	case removed:
		f.drop(m)
	case n.Liveness == api.Dead && old.Liveness != api.Dead:
		m.hangUp() // its tasks were marked unready, and only a new session reports them again
	}
}

func (f *fleet) hangUpOnBarred(view *fsm.View) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		if n := view.Node(m.name); n == nil || n.ID != m.id || view.NodeRevoked(m.name, m.id) {
			m.hangUp()
		}
	}
}
