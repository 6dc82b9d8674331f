package quorum

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// Left alone, Raft waits one to three heartbeat timeouts for a lost leader, and then
// its followers race. Here they agree at once that the leader is gone and on who
// should stand. This is only a matter of timing: the vote itself is Raft's, and its
// timers remain for whatever the followers cannot agree on.
const (
	// silenceLimit is how long a leader may say nothing.
	silenceLimit = time.Second
	// raftTimeout is Raft's own heartbeat, election and lease timeout.
	raftTimeout = silenceLimit + 200*time.Millisecond
	// electionAskTimeout bounds the wait for a server that may be frozen.
	electionAskTimeout = 200 * time.Millisecond
	// The pause between looks for a quorum grows from the first of these to the second.
	minElectionPause = 5 * time.Millisecond
	maxElectionPause = 100 * time.Millisecond
)

// shouldStand says whether self should start an election now: a quorum of voters
// answered, none of them has a leader, and self is the most likely to win.
func shouldStand(self string, voters []Server, reports reports) bool {
	var best *report
	answered := 0
	for _, voter := range voters {
		r := reports[voter.ID]
		if r == nil {
			continue
		}
		if !r.Leaderless {
			return false
		}
		answered++
		if best == nil || r.outranks(best) {
			best = r
		}
	}
	return answered > len(voters)/2 && best.ID == self
}

func (r *report) outranks(other *report) bool {
	switch {
	case r.LastIndex != other.LastIndex:
		return r.LastIndex > other.LastIndex
	case r.DiskFull != other.DiskFull:
		return other.DiskFull
	case r.Candidate != other.Candidate:
		return other.Candidate // A candidate cannot be hurried: it sits out its timer.
	}
	return r.ID < other.ID
}

// leaderless says that this server neither has a leader nor has just voted or stood.
// On a slow disk a vote takes over a second, and standing meanwhile would undo it.
func (q *Quorum) leaderless(node *raft.Raft) bool {
	if node.State() == raft.Leader || min(time.Since(*q.stoodAt.Load()), time.Since(*q.store.votedAt.Load())) < silenceLimit {
		return false
	}
	return q.endedTerm.Load() == node.CurrentTerm() || q.network.inbox.silence() >= silenceLimit
}

// watchLeader starts an election as soon as one is called for.
func (q *Quorum) watchLeader(ctx context.Context) {
	node := q.raft()
	pause := minElectionPause
	for ctx.Err() == nil {
		changed := q.LeaderChanged()
		wait := silenceLimit
		q.probeLeader(ctx)
		if q.leaderless(node) {
			q.considerStanding(ctx)
			wait, pause = pause, min(2*pause, maxElectionPause)
		} else {
			pause = minElectionPause
			if left := silenceLimit - q.network.inbox.silence(); left > 0 {
				wait = left
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-q.peers.hungUp:
		case <-time.After(wait):
		}
	}
}

// probeLeader keeps a connection to the leader open, so that its death is heard of at once.
func (q *Quorum) probeLeader(ctx context.Context) {
	node := q.raft()
	term := node.CurrentTerm()
	_, leader := node.LeaderWithID()
	if leader == "" || string(leader) == q.id || q.network.inbox.silence() >= silenceLimit {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, electionAskTimeout)
	defer cancel()
	switch r, err := q.peers.ask(ctx, string(leader)); {
	case errors.Is(err, errUnreachable), err == nil && !r.Leading && r.Term <= term:
		q.endedTerm.Store(term)
	case err == nil:
		q.endedTerm.Store(0)
	}
}

func (q *Quorum) considerStanding(ctx context.Context) {
	node := q.raft()
	term := node.CurrentTerm()
	voters := q.voters()
	_, lost := node.LeaderWithID()
	asked := slices.DeleteFunc(slices.Clone(voters), func(s Server) bool { return s.ID == string(lost) })
	if !shouldStand(q.id, voters, q.survey(ctx, asked, electionAskTimeout).of(q.dir.lineage())) {
		return
	}
	if node.State() != raft.Follower || node.CurrentTerm() != term || !q.leaderless(node) {
		return
	}
	q.stoodAt.Store(new(time.Now()))
	if err := q.network.standNow(raft.ServerID(q.id)); err != nil {
		q.log.Debug("could not start an election early", "error", err)
	}
}
