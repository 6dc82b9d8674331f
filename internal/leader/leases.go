package leader

import (
	"sync"
	"sync/atomic"

	"berth.dev/berth/transport"
)

// leases is a session's part in keeping exclusive tasks alive.
type leases struct {
	start sync.Once
	due   signal
	// sequence is that of the latest renewal that the fleet has counted, and so the planner will wait out.
	sequence atomic.Uint64
}

func (s *leases) renew(sequence uint64) {
	s.sequence.Store(sequence)
	s.due.raise()
}

// grantLeases answers each renewal, and each new exclusive task, with a lease on the node's exclusive tasks.
func (l *Leader) grantLeases(s *session) {
	defer s.end()
	for proven := uint64(0); ; {
		select {
		case <-s.leases.due:
		case <-s.ctx.Done():
			return
		}
		// The view is read after the sequence: a task that is given up gets no lease from a later renewal.
		lease := &transport.Lease{Sequence: s.leases.sequence.Load()}
		for t := range l.config.State.View().TasksOn(s.member.name) {
			if t.Live() && t.Template.Spec.Exclusive {
				lease.Tasks = append(lease.Tasks, t.ID)
			}
		}
		if len(lease.Tasks) == 0 || lease.Sequence == 0 || l.config.State.View().LeasesInDoubt() {
			continue
		}
		// A later leader counts from its own start, which the proof shows to be after the node sent the renewal.
		if lease.Sequence != proven && l.config.Linearize(s.ctx) != nil {
			return
		}
		proven = lease.Sequence
		s.answer(s.ctx, &transport.LeaderMessage{Lease: lease})
	}
}
