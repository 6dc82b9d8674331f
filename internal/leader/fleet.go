package leader

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/placement"
)

// fleet is what the leader knows of nodes and does not store: sessions, renewals and vitals.
type fleet struct {
	mu      sync.Mutex
	members map[string]*member // by name
	byID    map[string]*member
	closed  bool
	// unjudged has the members with new evidence, and fresh those with new vitals.
	unjudged, fresh   map[*member]struct{}
	evidence, renewed signal
	// attached is closed, and replaced, whenever a session begins.
	attached chan struct{}
}

// member is one enrolled node. The fleet's lock guards it.
type member struct {
	name, id string
	session  *session
	// boot names the run of the agent that last had a session in this term.
	boot string
	evidence
	deaths deaths
	pace   pace
	timer  *time.Timer
	vitals placement.Vitals
	gpus   []api.GPUReading
	// facts, if set, are verified and not stored yet. sequence is the highest that was accepted.
	facts    []byte
	sequence uint64
}

func newFleet(view *fsm.View, crowd time.Duration) *fleet {
	f := &fleet{
		members: map[string]*member{}, byID: map[string]*member{},
		unjudged: map[*member]struct{}{}, fresh: map[*member]struct{}{}, evidence: newSignal(), renewed: newSignal(),
		attached: make(chan struct{}),
	}
	for n := range fsm.All[*fsm.Node](view, "") {
		m := f.member(n)
		m.crowd = crowd
		f.rejudge(m)
	}
	return f
}

// member returns the node's member, and makes it if need be. The caller holds the lock.
func (f *fleet) member(n *fsm.Node) *member {
	m := f.members[n.Key()]
	if m != nil && m.id == n.ID {
		return m
	}
	if m != nil {
		f.drop(m)
	}
	m = &member{name: n.Key(), id: n.ID, sequence: n.FactsSequence, renewed: time.Now(), restarting: n.Restarting}
	f.members[m.name], f.byID[m.id] = m, m
	return m
}

// drop forgets a member and ends its session. The caller holds the lock.
func (f *fleet) drop(m *member) {
	m.hangUp()
	if m.timer != nil {
		m.timer.Stop()
	}
	if f.byID[m.id] == m {
		delete(f.byID, m.id)
	}
	delete(f.members, m.name)
	delete(f.unjudged, m)
	delete(f.fresh, m)
}

func (m *member) hangUp() {
	if m.session != nil {
		m.session.end()
	}
}

// rejudge queues a member for the judge. The caller holds the lock.
func (f *fleet) rejudge(m *member) {
	if f.members[m.name] == m {
		f.unjudged[m] = struct{}{}
		f.evidence.raise()
	}
}

// update changes a member's evidence or vitals, and has both looked at.
func (f *fleet) update(m *member, change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change(); f.members[m.name] == m {
		f.rejudge(m)
		f.fresh[m] = struct{}{}
		f.renewed.raise()
	}
}

func (f *fleet) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	for _, m := range f.members {
		f.drop(m)
	}
}

// sessionOf returns nil if the node has none.
func (f *fleet) sessionOf(node string) *session {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[node]; m != nil {
		return m.session
	}
	return nil
}

type nodeVitals struct {
	placement.Vitals
	node string
	at   time.Time
}

// takeVitals returns those that have changed since the last call.
func (f *fleet) takeVitals() (vitals []nodeVitals) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for m := range f.fresh {
		vitals = append(vitals, nodeVitals{m.vitals, m.name, m.renewed})
		delete(f.fresh, m)
	}
	return vitals
}

func (f *fleet) resendVitals() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.members {
		f.fresh[m] = struct{}{}
	}
}

// Overlay lays over a Node what changes too often to store.
func (l *Leader) Overlay(node *api.Node) {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	m := l.fleet.members[node.Name]
	if m == nil {
		return
	}
	if node.Status.Load = m.vitals.Load; m.vitals.FreeMemory != nil {
		node.Status.FreeMemory = api.Bytes(*m.vitals.FreeMemory &^ (1<<20 - 1))
	}
	if expiry := m.vitals.FactsExpireAt; !expiry.IsZero() {
		node.Status.FactsExpireAt = new(metav1.NewTime(expiry))
	}
}
