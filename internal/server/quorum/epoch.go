package quorum

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// epochInterval is how often a server looks for a later epoch while it sees a server that is not a member.
const epochInterval = time.Second

// lineage tells one quorum from another. A cluster that is restored keeps its id, and gets a higher epoch.
type lineage struct {
	clusterID string
	epoch     uint64
}

func (r *report) lineage() lineage { return lineage{r.ClusterID, r.Epoch} }

// staged describes a state that waits in the directory for its server to start.
type staged struct {
	ClusterID string `json:"clusterId" msgpack:"c"`
	Epoch     uint64 `json:"epoch" msgpack:"e"`
	// Source is the checksum of the backup, so that servers restored from the same one form one quorum.
	Source string `json:"source" msgpack:"s"`
}

// stagedStep is what a server with a staged state does next. With nothing set, it withdraws any claim.
type stagedStep struct {
	claim, begin bool
	join         *report
	waiting      string
}

// nextStagedStep lets at most one of the servers that see each other begin: it claims the right,
// and begins only if no other has a claim when it looks again.
func nextStagedStep(self *report, visible []Server, reports reports) stagedStep {
	own, contested := self.Staged, false
	for _, id := range slices.Sorted(maps.Keys(reports)) {
		if r := reports[id]; r.ClusterID == own.ClusterID && r.Source == own.Source {
			return stagedStep{join: r}
		}
	}
	for _, server := range visible {
		name := NameOf(server.ID)
		switch r := reports[server.ID]; {
		case server.ID == self.ID:
		case r == nil:
			return stagedStep{waiting: fmt.Sprintf("server %s at %s does not answer", name, server.Address)}
		case r.ClusterID != "" && r.ClusterID != own.ClusterID:
			return stagedStep{waiting: fmt.Sprintf("server %s belongs to another cluster; stop it, and empty its data directory", name)}
		case r.Leading || r.Epoch >= own.Epoch:
			return stagedStep{waiting: fmt.Sprintf("the cluster still runs on server %s; stop all its servers, or empty this data directory to join them", name)}
		case r.Staged == nil:
		case r.Staged.Source != own.Source:
			return stagedStep{waiting: fmt.Sprintf("server %s was restored or recovered from another state; keep one, and empty the other's data directory", name)}
		case r.ID < self.ID:
			return stagedStep{}
		default:
			contested = contested || r.Claims
		}
	}
	return stagedStep{claim: true, begin: self.Claims && !contested}
}

// takeStagedStep leaves the directory with a cluster id, or says why not yet.
func (q *Quorum) takeStagedStep(self *report, visible []Server, reports reports) (waiting string, err error) {
	step := nextStagedStep(self, visible, reports)
	q.claims.Store(step.claim)
	var joined *staged
	switch {
	case step.begin:
		if joined, err = q.dir.install(Server{q.id, q.config.Address}, q.log); err != nil {
			return "", err
		}
		q.log.Info("carrying on from the restored state", "epoch", joined.Epoch)
	case step.join != nil:
		q.log.Info("joining a server that was restored from the same backup", "server", NameOf(step.join.ID))
		joined = &staged{step.join.ClusterID, step.join.Epoch, step.join.Source}
		if err := os.RemoveAll(filepath.Join(q.dir.path, raftDir)); err != nil {
			return "", err
		}
	default:
		return step.waiting, nil
	}
	err = q.dir.update(func(i *identity) {
		i.ClusterID, i.Epoch, i.Source, i.Staged, i.HasLog = joined.ClusterID, joined.Epoch, joined.Source, nil, step.begin
	})
	if err != nil {
		return "", err
	}
	return "", os.Remove(filepath.Join(q.dir.path, stagedFile))
}

// latest is the report of the cluster's highest epoch, or nil.
func (rs reports) latest(clusterID string) (best *report) {
	for _, r := range rs {
		if r.ClusterID == clusterID && (best == nil || r.Epoch > best.Epoch) {
			best = r
		}
	}
	return best
}

// watchEpochs retires this server once the cluster has carried on without it. Servers that were
// given up for lost could otherwise come back as a second quorum, and take clients' writes.
func (q *Quorum) watchEpochs(ctx context.Context) {
	for {
		members, gossiped := q.members(), q.gossipSignal.wait()
		strangers := slices.DeleteFunc(q.others(q.visible()), func(s Server) bool {
			return slices.ContainsFunc(members, func(m Member) bool { return m.ID == s.ID })
		})
		var again <-chan time.Time
		if len(strangers) > 0 {
			again = time.After(epochInterval)
			q.followEpoch(q.survey(ctx, strangers, askTimeout).latest(q.dir.ClusterID()))
		}
		select {
		case <-ctx.Done():
			return
		case <-gossiped:
		case <-again:
		}
	}
}

func (q *Quorum) followEpoch(latest *report) {
	switch {
	case latest.Epoch <= q.dir.Epoch():
	case q.raft().LastIndex() > 0:
		q.fail(q.retire(fmt.Sprintf("the cluster was restored or recovered without this server, and carries on at %s", NameOf(latest.ID))))
	default: // It waited to be added, and holds nothing of the earlier epoch.
		if err := q.dir.update(func(i *identity) { i.Epoch, i.Source = latest.Epoch, latest.Source }); err != nil {
			q.log.Warn("could not store the cluster's epoch", "error", err)
		}
	}
}
