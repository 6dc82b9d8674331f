package quorum

import (
	"testing"
	"time"

	"berth.dev/berth/fsm"
)

func TestFollowersThatAreBusyWithTheirDisksKeepTheirLeader(t *testing.T) {
	c := newCluster(t, 3)
	c.write("first", 1)
	for _, s := range c.running() { // The last to start may have no store yet.
		c.await("the first write to arrive", func() bool { return s.has("first") })
	}
	// It may take several tries, as a test machine that stands still has elections of its own.
	c.await("a term that outlasts the followers' writes", func() bool {
		leader, term := c.leader()
		follower, written := c.follower(), make(chan error, 1)
		func() {
			for _, s := range c.running() {
				if s != leader {
					s.store.end.mu.Lock() // Each write of entries takes it.
					defer s.store.end.mu.Unlock()
				}
			}
			go func() {
				_, err := term.Propose(t.Context(), &fsm.Command{})
				written <- err
			}()
			c.await("the followers' writes to be overdue", func() bool {
				return leader.term.Load() != term || time.Since(follower.raft().LastContact()) > 2*raftTimeout
			})
		}()
		return <-written == nil && follower.raft().CurrentTerm() == term.Number()
	})
}
