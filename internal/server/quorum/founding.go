package quorum

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// foundingInterval is how often a server without a cluster looks at the others.
const foundingInterval = 25 * time.Millisecond

// plan proposes a new cluster.
//
// A server pledges itself to one plan at a time, on disk. Only the founder decides,
// and only with a pledge from every voter; a voter is free again once the founder
// has moved on. So no server takes part in two foundings, whatever crashes.
type plan struct {
	// ClusterID is random, so a plan that was given up never comes back.
	ClusterID string `json:"clusterId" msgpack:"c"`
	// Voters are sorted by id, and the first is the founder.
	Voters []Server `json:"voters" msgpack:"v"`
}

func (p *plan) founder() string { return p.Voters[0].ID }

func (p *plan) is(other *plan) bool {
	return p == other || p != nil && other != nil && p.ClusterID == other.ClusterID
}

func (p *plan) includes(id string) bool {
	return slices.ContainsFunc(p.Voters, func(s Server) bool { return s.ID == id })
}

// foundingStep is what a server without a cluster stores next.
type foundingStep struct {
	clusterID string // set once it has a cluster
	plan      *plan
	waiting   string // why it can do nothing now
}

// nextFoundingStep decides from the servers that gossip shows, self among them, and
// the reports of those that answered. freshID names the cluster if self proposes one.
func nextFoundingStep(self *report, visible []Server, reports reports, freshID string) foundingStep {
	var clusters []string
	var restored string
	for _, r := range reports {
		if r.Staged != nil {
			restored = NameOf(r.ID)
		}
		if r.ClusterID != "" && !slices.Contains(clusters, r.ClusterID) {
			clusters = append(clusters, r.ClusterID)
		}
	}
	switch {
	case len(clusters) > 1:
		slices.Sort(clusters)
		return foundingStep{plan: self.Plan, waiting: "the other servers belong to different clusters (" +
			strings.Join(clusters, ", ") + "); stop those that should not be there"}
	case len(clusters) == 1 && self.Plan != nil && self.Plan.ClusterID == clusters[0]:
		return foundingStep{clusterID: clusters[0], plan: self.Plan}
	case len(clusters) == 1:
		return foundingStep{clusterID: clusters[0]}
	case restored != "":
		return foundingStep{plan: self.Plan, waiting: fmt.Sprintf("server %s was restored, and has not begun yet", restored)}
	case self.Plan == nil:
		return choosePlan(self, visible, reports, freshID)
	case self.Plan.founder() == self.ID:
		return countPledges(self.Plan, visible, reports)
	default:
		return awaitFounder(self.Plan, reports)
	}
}

func choosePlan(self *report, visible []Server, reports reports, freshID string) foundingStep {
	visible = slices.SortedFunc(slices.Values(visible), func(a, b Server) int { return strings.Compare(a.ID, b.ID) })
	for i, server := range visible {
		switch r := reports[server.ID]; {
		case r == nil: // It may be the one that knows of a cluster.
			return foundingStep{waiting: fmt.Sprintf("server %s at %s does not answer", NameOf(server.ID), server.Address)}
		case r.Expect != self.Expect:
			return foundingStep{waiting: fmt.Sprintf("server %s has --expect %d and this one has %d; make them equal", NameOf(r.ID), r.Expect, self.Expect)}
		case i > 0 && NameOf(visible[i-1].ID) == NameOf(r.ID):
			return foundingStep{waiting: fmt.Sprintf("two servers are named %s; give each its own --name", NameOf(r.ID))}
		}
	}
	for _, server := range visible {
		if p := reports[server.ID].Plan; p != nil && p.founder() == server.ID && p.includes(self.ID) {
			return foundingStep{plan: p}
		}
	}
	switch {
	case len(visible) < self.Expect:
		return foundingStep{waiting: fmt.Sprintf("%d of the %d expected servers are here; start the others, and check --join", len(visible), self.Expect)}
	case visible[0].ID == self.ID:
		return foundingStep{plan: &plan{ClusterID: freshID, Voters: visible}}
	}
	return foundingStep{}
}

func countPledges(p *plan, visible []Server, reports reports) foundingStep {
	for _, server := range visible {
		if !p.includes(server.ID) {
			return foundingStep{} // Start again with the newcomer, which may have a plan of its own.
		}
	}
	pledged := 0
	for _, voter := range p.Voters {
		switch r := reports[voter.ID]; {
		case r == nil:
			return foundingStep{}
		case p.is(r.Plan):
			pledged++
		case r.Plan != nil && r.Plan.founder() < p.founder():
			return foundingStep{} // Of two founders that wait for each other's voters, one must yield.
		}
	}
	if pledged == len(p.Voters) {
		return foundingStep{clusterID: p.ClusterID, plan: p}
	}
	return foundingStep{plan: p}
}

func awaitFounder(p *plan, reports reports) foundingStep {
	if founder := reports[p.founder()]; founder != nil {
		if p.is(founder.Plan) {
			return foundingStep{plan: p}
		}
		return foundingStep{}
	}
	name := NameOf(p.founder())
	for id := range reports {
		if NameOf(id) == name {
			return foundingStep{} // The founder was wiped, and its decision with it.
		}
	}
	return foundingStep{plan: p, waiting: fmt.Sprintf("server %s stopped while it was founding the cluster; start it again", name)}
}

func (q *Quorum) takeFoundingStep(self *report, visible []Server, reports reports) (waiting string, err error) {
	step := nextFoundingStep(self, visible, reports, randomHex(16))
	if step.clusterID == "" && step.plan.is(self.Plan) {
		return step.waiting, nil
	}
	return step.waiting, q.dir.update(func(i *identity) {
		i.ClusterID, i.Plan = step.clusterID, step.plan
		if joined := reports.latest(step.clusterID); step.clusterID != "" && step.plan == nil {
			i.Epoch, i.Source = joined.Epoch, joined.Source
		}
	})
}

// findCluster returns once the directory has a cluster id, or ctx ends.
func (q *Quorum) findCluster(ctx context.Context) error {
	started, logged := time.Now(), ""
	for q.dir.ClusterID() == "" {
		select {
		case <-q.config.Looked:
		case <-ctx.Done():
			return nil
		}
		visible, self := q.visible(), q.report()
		take := q.takeFoundingStep
		if self.Staged != nil {
			take = q.takeStagedStep
		}
		waiting, err := take(self, visible, q.survey(ctx, visible, askTimeout))
		if err != nil {
			return err
		}
		q.waiting.Store(&waiting)
		if waiting != "" && waiting != logged && time.Since(started) > waitingLogDelay {
			logged = waiting
			q.log.Warn("no cluster yet: " + logged)
		}
		if q.dir.ClusterID() == "" && !sleep(ctx, foundingInterval) {
			break
		}
	}
	return nil
}
