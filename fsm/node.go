package fsm

import (
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// Node is a stored node.
type Node struct {
	Base      `msgpack:",inline"`
	ID        string `msgpack:"id"`
	PublicKey []byte `msgpack:"publicKey"`
	Presence  `msgpack:",inline"`
	// FactsJSON is an api.Facts as the node signed it, and nil before its first session.
	FactsJSON     []byte      `msgpack:"facts"`
	FactsSequence uint64      `msgpack:"factsSequence"`
	FactsAt       int64       `msgpack:"factsAt"`
	Drain         *DrainState `msgpack:"drain"` // set exactly when Spec.Drain is

	Spec  api.NodeSpec `msgpack:"-"`
	Facts *api.Facts   `msgpack:"-"`
	room  *placement.Room
}

// Presence is the leader's verdict on a node. It is written only when it changes.
type Presence struct {
	Liveness api.Liveness `msgpack:"liveness"`
	// Boot names the latest run of the node's agent.
	Boot string `msgpack:"boot"`
	// Unreachable is set while gossip has lost a node whose lease is current.
	Unreachable bool `msgpack:"unreachable"`
	// Restarting is set from when the agent announces a restart until it is back.
	Restarting bool `msgpack:"restarting"`
}

// DrainState is a drain's reservation in the log, and its progress.
type DrainState struct {
	// Revision tells this drain from an earlier one of the same node.
	Revision uint64 `msgpack:"revision"`
	// Deadline is in Unix nanoseconds.
	Deadline  int64          `msgpack:"deadline"`
	Phase     api.DrainPhase `msgpack:"phase"`
	Remaining int32          `msgpack:"remaining"`
	Blocked   []string       `msgpack:"blocked"`
}

// Kind implements Record.
func (*Node) Kind() api.Kind { return api.KindNode }

func (n Node) copyWith(b Base) *Node {
	n.Base = b
	return &n
}

func (n *Node) withBase(b Base) stored { return n.copyWith(b) }

// Draining reports whether work is being moved off the node.
func (n *Node) Draining() bool { return n.Drain != nil && n.Drain.Phase == api.Draining }

// derive fills in what follows from Body and FactsJSON.
func (n *Node) derive() error {
	n.Spec, n.Facts = api.NodeSpec{}, new(api.Facts)
	if err := json.Unmarshal(n.Body, &n.Spec); err != nil {
		return err
	}
	if n.FactsJSON != nil {
		if err := json.Unmarshal(n.FactsJSON, n.Facts); err != nil {
			return err
		}
	}
	n.room = placement.NewRoom(&n.Facts.Inventory, n.Spec.Cap())
	return nil
}

// Object implements Record.
func (n *Node) Object() api.Object { return n.Node() }

// Node is Object with its own type.
func (n *Node) Node() *api.Node {
	status := api.NodeStatus{
		ID: n.ID, Liveness: n.Liveness, Address: n.Facts.Address, Inventory: n.Facts.Inventory,
		Conditions: slices.Clone(n.Facts.Conditions),
	}
	since := time.Unix(0, n.FactsAt)
	for i := range status.Conditions {
		status.Conditions[i].LastTransitionTime = metav1.NewTime(since)
	}
	if n.Unreachable {
		const message = "the node renews its lease, but gossip cannot reach it; check that its port is open for UDP and TCP"
		status.Conditions = append(status.Conditions, api.Condition(api.ConditionGossipReachable, false, "Unreachable", message, since))
	}
	if s := n.Drain; s != nil {
		status.Drain = &api.DrainStatus{
			ID: n.Spec.Drain.ID, Phase: s.Phase, Deadline: metav1.NewTime(time.Unix(0, s.Deadline)),
			Remaining: s.Remaining, Blocked: s.Blocked,
		}
	}
	return &api.Node{TypeMeta: n.Kind().Resource().TypeMeta(), ObjectMeta: n.objectMeta(), Spec: n.Spec, Status: status}
}
