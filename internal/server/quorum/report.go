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

	Term       uint64 `msgpack:"t"`
	LastIndex  uint64 `msgpack:"l"`
	Applied    uint64 `msgpack:"a"` // the last index that Raft has handed to the state
	Leading    bool   `msgpack:"d"`
	Candidate  bool   `msgpack:"n"`
	Leaderless bool   `msgpack:"x"`
}

// reports has the servers that answered, by id.
type reports map[string]*report

// of drops the servers that are not of this cluster.
func (rs reports) of(clusterID string) reports {
	maps.DeleteFunc(rs, func(_ string, r *report) bool { return r.ClusterID != clusterID })
	return rs
}

func (q *Quorum) report() *report {
	stored := q.dir.identity()
	r := &report{ID: q.id, Expect: q.config.Expect, ClusterID: stored.ClusterID}
	if r.ClusterID == "" {
		r.Plan = stored.Plan
	}
	if node := q.raft(); node != nil {
		state := node.State()
		r.Leading, r.Candidate, r.Leaderless = state == raft.Leader, state == raft.Candidate, q.leaderless(node)
		r.Term, r.LastIndex, r.Applied = node.CurrentTerm(), node.LastIndex(), node.AppliedIndex()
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
