package quorum

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// report is a server's account of itself. Making one waits for neither Raft nor its disk.
type report struct {
	ID        string `msgpack:"i"`
	Expect    int    `msgpack:"e"`
	ClusterID string `msgpack:"c"`
	Plan      *plan  `msgpack:"p"`

	Epoch  uint64  `msgpack:"o"`
	Source string  `msgpack:"s"`
	Staged *staged `msgpack:"g"`
	// Claims says that it means to begin from its staged state.
	Claims bool `msgpack:"m"`

	Term       uint64 `msgpack:"t"`
	LastIndex  uint64 `msgpack:"l"`
	Applied    uint64 `msgpack:"a"` // the last index that Raft has handed to the state
	Leading    bool   `msgpack:"d"`
	Candidate  bool   `msgpack:"n"`
	Leaderless bool   `msgpack:"x"`
	// Starting says that Raft does not run yet, so the rest is unknown.
	Starting bool `msgpack:"w"`
	// Voter says that its own log gives it a vote.
	Voter    bool `msgpack:"v"`
	DiskFull bool `msgpack:"f"`
	// SnapshotDue is when the snapshot that it awaits or writes fell due, in Unix nanoseconds, or 0.
	SnapshotDue int64 `msgpack:"u"`
}

// reports has the servers that answered, by id.
type reports map[string]*report

// of drops the servers that are not of this cluster and epoch.
func (rs reports) of(own lineage) reports {
	maps.DeleteFunc(rs, func(_ string, r *report) bool { return r.lineage() != own })
	return rs
}

func (q *Quorum) report() *report {
	stored := q.dir.identity()
	r := &report{
		ID: q.id, Expect: q.config.Expect, ClusterID: stored.ClusterID,
		Epoch: stored.Epoch, Source: stored.Source, Staged: stored.Staged, Claims: q.claims.Load(), SnapshotDue: q.snapshotDue.Load(),
	}
	if r.ClusterID == "" {
		r.Plan = stored.Plan
	}
	node := q.raft()
	if r.Starting = node == nil; !r.Starting {
		state := node.State()
		r.Leading, r.Candidate, r.Leaderless = state == raft.Leader, state == raft.Candidate, q.leaderless(node)
		r.Term, r.LastIndex, r.Applied = node.CurrentTerm(), node.LastIndex(), node.AppliedIndex()
		r.Voter, r.DiskFull = slices.ContainsFunc(q.voters(), func(s Server) bool { return s.ID == q.id }), q.store.disk.full.Load()
	}
	return r
}

// poll asks the other servers at once. The channel yields one value for each, nil for no answer.
func (q *Quorum) poll(ctx context.Context, others []Server) <-chan *report {
	answers := make(chan *report, len(others))
	for _, server := range others {
		go func() {
			r, _ := q.peers.ask(ctx, server.ID)
			answers <- r
		}()
	}
	return answers
}

// survey gathers this server's report, and those of the servers that answer in time.
func (q *Quorum) survey(ctx context.Context, servers []Server, timeout time.Duration) reports {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	others := q.others(servers)
	answers := q.poll(ctx, others)
	gathered := reports{}
	for range others {
		if r := <-answers; r != nil {
			gathered[r.ID] = r
		}
	}
	gathered[q.id] = q.report()
	return gathered
}

func (q *Quorum) others(servers []Server) []Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s Server) bool { return s.ID == q.id })
}
