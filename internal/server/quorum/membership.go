package quorum

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// promotionLag is how many entries a non-voter may be behind when it gets its vote.
	promotionLag = maxAppendEntries
	// The leader looks at its members when gossip has news, soon again while one is on
	// its way in, and otherwise rarely.
	settlingInterval   = 100 * time.Millisecond
	membershipInterval = 5 * time.Second
)

// Member is a server in Raft's configuration.
type Member struct {
	Server
	Voter bool
}

type changeKind string

const (
	addMember     changeKind = "adding a server"
	promoteMember changeKind = "giving a server its vote"
	moveMember    changeKind = "noting a server's new address"
	removeMember  changeKind = "removing a server"
	dismissServer changeKind = "telling a server that it was removed"
)

type change struct {
	kind changeKind
	Member
}

// nextChange is the one change of membership to make now, if any. reports has the servers
// of this cluster that answered, and committed is the leader's commit index before it asked.
func nextChange(members []Member, visible []Server, reports reports, committed uint64) (change, bool) {
	for _, server := range visible {
		r := reports[server.ID]
		if r == nil || r.Starting {
			continue
		}
		if r.Voter && !slices.ContainsFunc(members, func(m Member) bool { return m.ID == server.ID }) {
			return change{dismissServer, Member{Server: server}}, true
		}
		// Names are unique among members, so a newcomer with a member's name is that member, wiped.
		i := slices.IndexFunc(members, func(m Member) bool { return NameOf(m.ID) == NameOf(server.ID) })
		if i < 0 {
			return change{addMember, Member{Server: server}}, true
		}
		switch member := members[i]; {
		case member.ID != server.ID:
			if reports[member.ID] == nil {
				return change{removeMember, member}, true
			}
		case !member.Voter && r.Applied > 0 && r.Applied+promotionLag >= committed:
			return change{promoteMember, Member{server, true}}, true
		case member.Address != server.Address:
			return change{moveMember, Member{server, member.Voter}}, true
		}
	}
	return change{}, false
}

// tendMembers keeps the members in step with the servers that are there, until the term ends.
func (t *Term) tendMembers() {
	q := t.q
	for t.changing.Acquire(t.ctx, 1) == nil {
		gossiped := q.gossipSignal.wait()
		wait := q.settleMembers(t.ctx)
		t.changing.Release(1)
		select {
		case <-t.ctx.Done():
		case <-gossiped:
		case <-time.After(wait):
		}
	}
}

// settleMembers makes at most one change, and says when to look again.
func (q *Quorum) settleMembers(ctx context.Context) time.Duration {
	members, visible := q.members(), q.visible()
	if !slices.ContainsFunc(visible, func(s Server) bool { return !slices.Contains(members, Member{s, true}) }) {
		return membershipInterval
	}
	committed := q.raft().CommitIndex()
	reports := q.survey(ctx, everyone(members, visible), askTimeout).of(q.dir.lineage())
	if next, ok := nextChange(members, visible, reports, committed); ok && ctx.Err() == nil {
		if err := q.makeChange(ctx, next); err == nil && next.kind != dismissServer {
			return 0
		} else if err != nil && ctx.Err() == nil {
			q.log.Warn("could not change the membership", "error", err)
		}
	}
	return settlingInterval
}

func (q *Quorum) makeChange(ctx context.Context, c change) error {
	q.log.Info(string(c.kind), "id", c.ID, "address", c.Address)
	node, id := q.raft(), raft.ServerID(c.ID)
	var future raft.Future
	switch {
	case c.kind == dismissServer:
		future = node.Barrier(enqueueTimeout) // A deposed leader must not dismiss a member that it never heard of.
	case c.kind == removeMember:
		future = node.RemoveServer(id, 0, enqueueTimeout)
	case c.ID != q.id && slices.ContainsFunc(q.members(), func(m Member) bool { return m.ID == c.ID && m.Address != c.Address }):
		// Raft rewrites a peer's address under a lock that its replication does not always take.
		err := q.network.whilePaused(ctx, id, func() error {
			future = q.add(c.Member)
			return await(ctx, node.VerifyLeader()) // which its main loop answers after the rewrite
		})
		if err != nil {
			return fmt.Errorf("%s: %w", c.kind, err)
		}
	default:
		future = q.add(c.Member)
	}
	if err := await(ctx, future); err != nil {
		return fmt.Errorf("%s: %w", c.kind, err)
	}
	if c.kind == dismissServer {
		return q.dismiss(ctx, c.Server)
	}
	return nil
}

// add returns once Raft's main loop has taken the change.
func (q *Quorum) add(m Member) raft.Future {
	if m.Voter {
		return q.raft().AddVoter(raft.ServerID(m.ID), m.raftAddress(), 0, enqueueTimeout)
	}
	return q.raft().AddNonvoter(raft.ServerID(m.ID), m.raftAddress(), 0, enqueueTimeout)
}

// members is Raft's latest configuration.
func (q *Quorum) members() (members []Member) {
	if node := q.raft(); node != nil {
		for _, s := range node.GetConfiguration().Configuration().Servers {
			members = append(members, Member{serverAt(s.Address), s.Suffrage == raft.Voter})
		}
	}
	return members
}

func (q *Quorum) voters() (voters []Server) {
	for _, m := range q.members() {
		if m.Voter {
			voters = append(voters, m.Server)
		}
	}
	return voters
}

// everyone lists the members, and then the visible servers that are not members.
func everyone(members []Member, visible []Server) (servers []Server) {
	for _, m := range members {
		servers = append(servers, m.Server)
	}
	for _, s := range visible {
		if !slices.ContainsFunc(members, func(m Member) bool { return m.ID == s.ID }) {
			servers = append(servers, s)
		}
	}
	return servers
}
