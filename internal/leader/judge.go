package leader

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/gossip"
)

// maxFactsPerEntry bounds the bytes of facts in one entry of the log.
const maxFactsPerEntry = 512 << 10

// judge stores the changes in nodes' liveness and facts. Renewals that change neither write nothing.
func (l *Leader) judge(ctx context.Context) error {
	for {
		select {
		case <-l.fleet.evidence:
		case <-ctx.Done():
			return ctx.Err()
		}
		if updates := l.verdicts(time.Now()); len(updates) > 0 {
			if _, err := l.propose(ctx, &fsm.Command{Nodes: updates}); err != nil {
				return err
			}
		}
	}
}

func (l *Leader) verdicts(now time.Time) (updates []fsm.NodeUpdate) {
	f, view, size := l.fleet, l.config.State.View(), 0
	f.mu.Lock()
	defer f.mu.Unlock()
	for m := range f.unjudged {
		if size > maxFactsPerEntry {
			f.evidence.raise()
			break
		}
		delete(f.unjudged, m)
		n := view.Node(m.name)
		if n == nil || n.ID != m.id {
			continue
		}
		m.gossipFailed = l.config.Gossip.Failed(m.id)
		if !m.connected {
			l.takeRelayedFacts(m, n, now)
		}
		if n.Liveness == api.Dead && m.connected && m.probationUntil.Before(m.deaths.last) {
			m.probationUntil = now.Add(m.deaths.probation())
		}
		presence, recheck := verdict(n.Liveness, m.evidence, now)
		presence.Boot = cmp.Or(m.boot, n.Boot)
		if presence.Liveness == api.Dead && n.Liveness != api.Dead {
			m.deaths.add(now)
		}
		f.recheckAt(m, recheck)
		update := fsm.NodeUpdate{Name: m.name, ID: m.id, Presence: presence}
		if m.facts != nil && !bytes.Equal(m.facts, n.FactsJSON) {
			update.Facts, update.Sequence = m.facts, m.sequence
		}
		if m.facts = nil; update.Facts != nil || presence != n.Presence {
			updates, size = append(updates, update), size+len(update.Facts)
		}
	}
	return updates
}

// recheckAt has a member judged again at a time, unless that is zero. The caller holds the lock.
func (f *fleet) recheckAt(m *member, at time.Time) {
	switch {
	case at.IsZero():
	case m.timer != nil:
		m.timer.Reset(time.Until(at))
	default:
		m.timer = time.AfterFunc(time.Until(at), func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.rejudge(m)
		})
	}
}

// GossipChanged tells the leader that gossip has news of a node. The caller must hold no lock that Gossip's methods take.
func (l *Leader) GossipChanged(nodeID string) {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	if m := l.fleet.byID[nodeID]; m != nil {
		l.fleet.rejudge(m)
	}
}

// takeRelayedFacts keeps up the inventory of a node that gossip reaches and that has no session.
func (l *Leader) takeRelayedFacts(m *member, n *fsm.Node, now time.Time) {
	envelope := l.config.Gossip.Envelope(m.id)
	if envelope == nil || l.config.State.View().NodeRevoked(m.name, m.id) {
		return
	}
	if facts, err := checkFacts(envelope, n, m.sequence+1); err == nil && !facts.Stale(now) {
		m.facts, m.sequence = facts.JSON, facts.Sequence
	}
}

// checkFacts verifies an envelope against the node's enrolled key, and validates what it says.
func checkFacts(envelope []byte, n *fsm.Node, minSequence uint64) (*gossip.SignedFacts, error) {
	signed, err := gossip.VerifyFacts(envelope, n.PublicKey, minSequence)
	if err != nil || bytes.Equal(signed.JSON, n.FactsJSON) {
		return signed, err
	}
	var facts api.Facts
	if err := json.Unmarshal(signed.JSON, &facts); err != nil {
		return nil, fmt.Errorf("reading the facts: %w", err)
	}
	return signed, api.ValidateFacts(&facts).ToAggregate()
}
