package planner

import (
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// When much of a cluster dies at once, the likelier cause is the network, and moving everything would do harm.
const (
	massFailureMinNodes = 10
	massFailureWindow   = 10 * time.Minute
	trickleEvery        = 10 * time.Second
)

// losses decides when the tasks of dead nodes may be replaced.
type losses struct {
	dead           map[string]*loss
	held           queue // dead nodes whose tasks may not be replaced yet
	nodes, suspect int
	lastRelease    time.Time
}

type loss struct {
	// since is when this leader learned of the death. It is zero for one that was over and done with before.
	since    time.Time
	released bool
}

func newLosses() losses { return losses{dead: map[string]*loss{}} }

func (l *losses) observe(old, n *fsm.Node, view *fsm.View, now time.Time) {
	count := func(n *fsm.Node, sign int) {
		if n != nil {
			if l.nodes += sign; n.Liveness == api.Suspect {
				l.suspect += sign
			}
		}
	}
	count(old, -1)
	count(n, 1)
	switch {
	case n == nil:
		delete(l.dead, old.Key())
	case n.Liveness != api.Dead:
		delete(l.dead, n.Key())
	case old == nil && view.LiveOn(n.Key()) == 0:
		l.dead[n.Key()] = &loss{released: true}
	case l.dead[n.Key()] == nil:
		l.dead[n.Key()] = &loss{since: now}
		l.held.add(n.Key())
	}
}

// massFailure reports whether over a third of the cluster has just gone. Suspects count, as their deaths may be a moment away.
func (l *losses) massFailure(now time.Time) bool {
	gone, size := l.suspect, l.nodes
	for _, loss := range l.dead {
		if now.Sub(loss.since) < massFailureWindow {
			gone++
		} else {
			size--
		}
	}
	return size >= massFailureMinNodes && 3*gone > size
}

// release returns the dead nodes whose tasks may now be replaced.
func (l *losses) release(now time.Time) (nodes []string) {
	if l.held.len() == 0 {
		return nil
	}
	count := l.held.len()
	if l.massFailure(now) {
		if count = 1; now.Before(l.wake()) {
			return nil
		}
	}
	for _, node := range l.held.take(count) {
		if loss := l.dead[node]; loss != nil {
			loss.released, l.lastRelease, nodes = true, now, append(nodes, node)
		}
	}
	return nodes
}

func (l *losses) wake() time.Time {
	if l.held.len() == 0 {
		return time.Time{}
	}
	return l.lastRelease.Add(trickleEvery)
}

// HeldNodes counts the dead nodes whose tasks wait their turn, because too many died at once.
func (p *Planner) HeldNodes() int { return p.losses.held.len() }
