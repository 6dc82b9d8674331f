package leader

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

func TestOnlyALargeFleetIsAskedToSpreadItsReturn(t *testing.T) {
	if small := crowdTime(10, 1000, 2); small > 50*time.Millisecond {
		t.Errorf("ten nodes spread over %s", small)
	}
	if two, many := crowdTime(5000, 100_000, 2), crowdTime(5000, 100_000, 16); two < 5*time.Second || many != two/8 {
		t.Errorf("5,000 nodes spread over %s with 2 cores, and %s with 16", two, many)
	}
	if huge := crowdTime(100_000, 10_000_000, 1); huge != transport.MaxCrowd {
		t.Errorf("the largest fleet spreads over %s", huge)
	}
}

func TestUnderAFloodNodesWaitInLineOnceEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		messages := rate.NewLimiter(1, 1)
		first, second := &session{wake: newSignal()}, &session{wake: newSignal()}
		began := time.Now()
		first.tasksChanged([]uint64{1}, messages)
		for id := range uint64(100) {
			second.tasksChanged([]uint64{id}, messages)
		}
		if len(first.wake) == 0 || len(second.wake) > 0 {
			t.Fatal("the first must hear at once, and the second wait")
		}
		if <-second.wake; time.Since(began) != time.Second || len(second.changed) != 100 {
			t.Errorf("it heard of %d tasks after %s", len(second.changed), time.Since(began))
		}
		second.tasksChanged([]uint64{100}, messages)
		if <-second.wake; time.Since(began) != 2*time.Second {
			t.Errorf("its next turn came after %s", time.Since(began))
		}
		second.tasksChanged([]uint64{101}, messages)
		second.takeDue() // as the answer to a renewal does
		second.tasksChanged([]uint64{102}, messages)
		if <-second.wake; time.Since(began) != 4*time.Second {
			t.Errorf("with a renewal in place of a turn, the next came after %s", time.Since(began))
		}
	})
}

func TestANodeThatGossipCannotReachIsNotAskedToStayAway(t *testing.T) {
	withLeader(t, func(r *rig) {
		n := r.enrol("n1", api.TrustPaired)
		if n.connect(n.key); n.crowd.Load() == 0 {
			t.Fatal("an ordinary node is given no turn")
		}
		r.failed.Store(n.peer.ID, true)
		if n.send(&transport.NodeMessage{Renewal: &transport.Renewal{Sequence: 2}}); n.crowd.Load() != 0 {
			t.Errorf("it may stay away for %s, though two missed renewals make it dead", time.Duration(n.crowd.Load()))
		}
	})
}
