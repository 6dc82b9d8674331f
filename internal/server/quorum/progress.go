package quorum

// Progress is where this server stands in Raft.
type Progress struct {
	Leading, HasLeader       bool
	Term, LastIndex, Applied uint64
}

// Progress asks no other server.
func (q *Quorum) Progress() Progress {
	r := q.report()
	_, hasLeader := q.Leader()
	return Progress{r.Leading, hasLeader, r.Term, r.LastIndex, r.Applied}
}
