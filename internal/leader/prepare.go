package leader

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/authority"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

// preparations gathers the receipts of the Commits that are Preparing, at most one in each namespace.
type preparations struct {
	mu   sync.Mutex
	open map[uint64]*preparation // by Commit ID
	// decisions wait to be proposed.
	decisions []fsm.Decision
	decided   signal
}

type preparation struct {
	commit *fsm.Commit
	// unanswered has what is asked of each node that has given no receipt.
	unanswered map[string]*transport.Prepare
	receipts   []authority.Receipt
	// awaited is what it was last said to wait for.
	awaited string
}

// awaitedEvery is how often a Commit that is Preparing may name the nodes that it waits for.
const awaitedEvery = time.Second

// newPreparations aborts the Commits that an earlier leader admitted.
func newPreparations(start *fsm.View) *preparations {
	p := &preparations{open: map[uint64]*preparation{}, decided: newSignal()}
	for _, c := range start.AdmittedCommits() {
		p.decide(c, fsm.Decision{Reason: api.AbortLeaderChanged, Message: fsm.LeaderChangedMessage})
	}
	return p
}

// decide ends a preparation. The caller holds the lock.
func (p *preparations) decide(c *fsm.Commit, decision fsm.Decision) {
	p.tell(c, decision)
	delete(p.open, c.ID)
}

func (p *preparations) tell(c *fsm.Commit, decision fsm.Decision) {
	decision.Namespace, decision.Commit = c.Meta.Namespace, c.ID
	p.decisions = append(p.decisions, decision)
	p.decided.raise()
}

// noteAwaited has each Commit say which nodes it still waits for.
func (p *preparations) noteAwaited() {
	const few = 8
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, open := range p.open {
		nodes := slices.Sorted(maps.Keys(open.unanswered))
		if len(nodes) > few {
			nodes = append(nodes[:few], fmt.Sprintf("and %d more", len(nodes)-few))
		}
		if awaited := "waiting for " + strings.Join(nodes, ", ") + " to check artifacts, executables and ports"; awaited != open.awaited {
			open.awaited = awaited
			p.tell(open.commit, fsm.Decision{Message: awaited})
		}
	}
}

// prepare asks each node of a roster to check its part, as soon as a Commit is Preparing.
func (l *Leader) prepare(ctx context.Context) error {
	p := l.preparations
	return l.follow(ctx, func(batch fsm.Batch) {
		for _, change := range batch.Changes {
			c, isCommit := change.New.(*fsm.Commit)
			if !isCommit {
				continue
			}
			if old, _ := change.Old.(*fsm.Commit); c.Phase() != api.CommitPreparing {
				p.forget(c.ID)
			} else if old.Phase() != c.Phase() {
				l.askRoster(batch.View, c)
			}
		}
	}, func(view *fsm.View) {
		p.mu.Lock()
		maps.DeleteFunc(p.open, func(id uint64, open *preparation) bool {
			c := view.NextCommit(open.commit.Meta.Namespace)
			return c == nil || c.ID != id || c.Phase() != api.CommitPreparing
		})
		p.mu.Unlock()
		for _, c := range view.AdmittedCommits() {
			if c.Phase() == api.CommitPreparing {
				l.askRoster(view, c)
			}
		}
	})
}

func (p *preparations) forget(id uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, id)
}

func (l *Leader) askRoster(view *fsm.View, c *fsm.Commit) {
	targets, err := view.Targets(c)
	p := l.preparations
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.decide(c, fsm.Decision{Reason: api.AbortRefused, Message: err.Error()})
		return
	}
	next := &preparation{commit: c, unanswered: parts(c, targets)}
	p.mu.Lock()
	p.open[c.ID] = cmp.Or(p.open[c.ID], next)
	p.mu.Unlock()
	for _, member := range c.Roster {
		if s := l.fleet.sessionOf(member.Node); s != nil {
			s.wake.raise()
		}
	}
}

// parts has each roster node's part in a Commit.
func parts(c *fsm.Commit, targets []fsm.Target) map[string]*transport.Prepare {
	byNode, byName := map[string]*transport.Prepare{}, map[string]fsm.Target{}
	for _, member := range c.Roster {
		byNode[member.Node] = &transport.Prepare{ID: c.ID}
	}
	for _, target := range targets {
		byName[target.Named().Workload] = target
	}
	for _, hold := range c.Holds { // which come a workload at a time
		part, target := byNode[hold.Node], byName[hold.Workload]
		if part == nil || target.Template == nil {
			continue
		}
		if n := len(part.Templates); n == 0 || part.Templates[n-1].Workload != hold.Workload {
			template := transport.Template{Namespace: c.Meta.Namespace, Workload: hold.Workload, Spec: target.Template.JSON}
			if target.Old != nil {
				template.UID = string(target.Old.Meta.UID)
			}
			part.Templates = append(part.Templates, template)
		}
		part.Checks = append(part.Checks, transport.Check{Template: int32(len(part.Templates) - 1), Index: hold.Index, Binding: hold.Binding})
	}
	return byNode
}

// unsent returns what a node has yet to answer, and its session has not sent. It keeps sent up to date.
func (p *preparations) unsent(node string, sent *[]uint64) (parts []*transport.Prepare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*sent = slices.DeleteFunc(*sent, func(id uint64) bool { return p.open[id] == nil })
	for id, open := range p.open {
		if part := open.unanswered[node]; part != nil && !slices.Contains(*sent, id) {
			parts, *sent = append(parts, part), append(*sent, id)
		}
	}
	return parts
}

// take counts a node's receipt. One from another boot is void: the news of that boot aborts the Commit.
func (p *preparations) take(node string, r *transport.Receipt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	open := p.open[r.ID]
	if open == nil || open.unanswered[node] == nil {
		return
	}
	switch member, _ := open.commit.Roster.Find(node); {
	case member.Boot != r.Boot:
	case r.Refusal != "":
		p.decide(open.commit, fsm.Decision{Reason: api.AbortRefused, Message: "on node " + node + ", " + api.OutcomeText(r.Refusal)})
	default:
		open.receipts = append(open.receipts, authority.Receipt{Member: member, Protocol: r.Protocol})
		if delete(open.unanswered, node); len(open.unanswered) == 0 {
			p.decide(open.commit, fsm.Decision{Receipts: open.receipts})
		}
	}
}

// storeReceipts proposes what the preparations have decided.
func (l *Leader) storeReceipts(ctx context.Context) error {
	for p, ticks := l.preparations, time.Tick(awaitedEvery); ; {
		select {
		case <-p.decided:
		case <-ticks:
			p.noteAwaited()
		case <-ctx.Done():
			return ctx.Err()
		}
		p.mu.Lock()
		decisions := p.decisions
		p.decisions = nil
		p.mu.Unlock()
		if len(decisions) > 0 {
			if _, err := l.propose(ctx, &fsm.Command{Plan: &fsm.Plan{Decisions: decisions}}); err != nil {
				return err
			}
		}
	}
}
