package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/api"
)

// Status is the quorum's part of the cluster's status. It needs no leader.
func (q *Quorum) Status(ctx context.Context) api.ClusterStatus {
	members, visible := q.members(), q.visible()
	applied := q.report().Applied
	reports := q.survey(ctx, everyone(members, visible), askTimeout/2)
	status := assess(reports[q.id], applied, members, visible, reports)
	if waiting := *q.waiting.Load(); waiting != "" {
		status.Warnings = append(status.Warnings, "no cluster yet: "+waiting)
	}
	return status
}

// Health says why this server is not a voter that could acknowledge a write, or is nil.
func (q *Quorum) Health() error {
	self := q.report()
	var leader *report
	if at, led := q.Leader(); led {
		leader = q.survey(context.Background(), []Server{at}, askTimeout)[at.ID]
	}
	switch {
	case self.ClusterID == "":
		return fmt.Errorf("no cluster yet: %s", cmp.Or(*q.waiting.Load(), "the server is starting"))
	case leader == nil || !leader.Leading:
		return errors.New("the server has no leader; see `berth status`")
	case !self.Voter || self.Applied == 0 || self.Applied+promotionLag < leader.Applied:
		return errors.New("the server is catching up")
	case self.DiskFull:
		return ErrDiskFull
	}
	return nil
}

// assess describes the quorum as self sees it. applied is self's index from before it asked the others.
func assess(self *report, applied uint64, members []Member, visible []Server, reports reports) api.ClusterStatus {
	status := api.ClusterStatus{ClusterID: self.ClusterID, Epoch: self.Epoch}
	warn := func(format string, args ...any) {
		status.Warnings = append(status.Warnings, fmt.Sprintf(format, args...))
	}
	var voters, healthyVoters int
	var leader *report
	var silent []api.ServerStatus
	servers := everyone(members, visible)
	for i, server := range servers {
		if at := slices.IndexFunc(visible, func(s Server) bool { return s.ID == server.ID }); at >= 0 {
			server = visible[at]
		}
		r, member := reports[server.ID], i < len(members)
		row := api.ServerStatus{Name: NameOf(server.ID), ID: server.ID, Address: server.Address, Voter: member && members[i].Voter}
		namesake := slices.ContainsFunc(servers[:i], func(s Server) bool { return NameOf(s.ID) == row.Name && reports[s.ID] != nil })
		switch {
		case r == nil && !member:
			continue
		case r == nil:
			silent = append(silent, row)
		case r.ClusterID != "" && self.ClusterID != "" && r.ClusterID != self.ClusterID:
			warn("server %s at %s belongs to another cluster; stop it, and empty its data directory if it should join this one", row.Name, row.Address)
			continue
		case r.ClusterID != "" && self.ClusterID != "" && r.Epoch != self.Epoch:
			warn("server %s at %s is of epoch %d, and this one of %d; empty the data directory of the earlier", row.Name, row.Address, r.Epoch, self.Epoch)
			continue
		case namesake:
			warn("the server at %s cannot join, because another is named %s; give it its own --name", row.Address, row.Name)
		default:
			row.Healthy, row.Lag = true, applied-min(applied, r.Applied)
			if r.DiskFull {
				warn("the disk of server %s is full; free some room, and it carries on by itself", row.Name)
			}
			if r.Leading && (leader == nil || r.Term > leader.Term) {
				leader = r
			}
		}
		if row.Voter {
			voters++
			if row.Healthy {
				healthyVoters++
			}
		}
		status.Servers = append(status.Servers, row)
	}
	slices.SortStableFunc(status.Servers, func(a, b api.ServerStatus) int { return strings.Compare(a.Name, b.Name) })

	needed := voters/2 + 1
	status.FailureTolerance = max(0, healthyVoters-needed)
	remedy := "start it, start an empty server with its name in its place, or run `berth server remove %[1]s`"
	switch {
	case voters > 0 && healthyVoters < needed:
		remedy = "start it with its data directory" // the others need a quorum
		warn("no quorum: %d of %d voters answer, and %d must; tasks keep running, but nothing can change until enough of them are back with their data directories. "+
			"If they are lost for good, stop a survivor, run `berth recover` on its directory, and start it again", healthyVoters, voters, needed)
	case leader != nil:
		status.Leader = NameOf(leader.ID)
	case voters > 0:
		warn("no leader: an election is under way")
	case self.ClusterID != "":
		warn("this server waits for a leader to add it; that needs a quorum of the cluster's voters")
	}
	for _, server := range silent {
		warn("server %[1]s at %[2]s does not answer; "+remedy, server.Name, server.Address)
	}
	return status
}

// Addresses are those of the members, as this server knows them.
func (q *Quorum) Addresses() (addresses []string) {
	for _, m := range q.members() {
		addresses = append(addresses, m.Address)
	}
	return addresses
}
