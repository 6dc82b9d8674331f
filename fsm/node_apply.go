package fsm

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

const defaultDrainDeadline = 10 * time.Minute

// NodeUpdate is the leader's news of one node.
type NodeUpdate struct {
	Name string `msgpack:"name"`
	// ID guards against a node that was deleted, and whose name another has taken.
	ID       string   `msgpack:"id"`
	Presence Presence `msgpack:"presence"`
	// Facts, if set, is an api.Facts in JSON that the leader has verified and validated.
	Facts    []byte `msgpack:"facts"`
	Sequence uint64 `msgpack:"sequence"`
}

func (d *draft) enrol(e *Enrol) Result {
	old := d.Node(e.Name)
	switch {
	case d.NodeRevoked(e.Name, e.NodeID):
		return Result{Err: forbidden(api.KindNode, e.Name, errors.New("the node is revoked"))}
	case old != nil && old.ID == e.NodeID:
		return Result{Record: old}
	case d.Revoked(api.RevokeToken, e.TokenID):
		return Result{Err: forbidden(api.KindNode, e.Name, errors.New("the token is revoked"))}
	case old != nil:
		cause := errors.New("the name is bound to another key; choose another name, or delete the Node first")
		return Result{Err: conflict(api.KindNode, e.Name, cause)}
	case d.nodeNames.get(e.NodeID) != "":
		return Result{Err: conflict(api.KindNode, e.Name, errors.New("the key is enrolled as "+d.nodeNames.get(e.NodeID)))}
	}
	n := &Node{
		Base: d.newBase(metav1.ObjectMeta{Name: e.Name}, toJSON(&api.NodeSpec{Trust: e.Trust})),
		ID:   e.NodeID, PublicKey: e.PublicKey, Liveness: api.Unknown,
	}
	if err := n.derive(); err != nil {
		return Result{Err: badRequest(err)}
	}
	d.save(n)
	d.nodeNames.set(n.ID, n.key)
	return Result{Record: n, Created: true}
}

// putNode changes what operators decide about a node.
func (d *draft) putNode(old *Node, base Base) (stored, error) {
	n := old.copyWith(base)
	if err := n.derive(); err != nil {
		return nil, badRequest(err)
	}
	n.Spec.Trust = cmp.Or(n.Spec.Trust, old.Spec.Trust)
	if !n.Spec.Unschedulable {
		n.Spec.Drain = nil
	}
	n.Body = toJSON(&n.Spec)
	switch drain := n.Spec.Drain; {
	case drain == nil:
		n.Drain = nil
	case old.Spec.Drain == nil || *old.Spec.Drain != *drain:
		deadline := d.command.Time + int64(drain.Deadline.Or(defaultDrainDeadline))
		n.Drain = &DrainState{Revision: d.revision + 1, Deadline: deadline, Phase: api.Draining, Remaining: d.LiveOn(n.key)}
	}
	d.save(n)
	return n, nil
}

// LiveOn counts a node's unfinished tasks.
func (v *View) LiveOn(node string) (count int32) {
	for t := range v.TasksOn(node) {
		if t.Live() {
			count++
		}
	}
	return count
}

func (d *draft) updateNodes(updates []NodeUpdate) {
	for _, u := range updates {
		old := d.Node(u.Name)
		if old == nil || old.ID != u.ID {
			continue
		}
		n := old.copyWith(old.Base)
		n.Presence = u.Presence
		if u.Facts != nil && u.Sequence >= old.FactsSequence && !bytes.Equal(u.Facts, old.FactsJSON) {
			n.FactsJSON, n.FactsSequence, n.FactsAt = u.Facts, u.Sequence, d.command.Time
			if n.derive() != nil {
				continue
			}
			n.takeLabels(old.Facts.Labels)
		} else if n.Presence == old.Presence {
			continue
		}
		d.save(n)
		if (n.Liveness == api.Dead) != (old.Liveness == api.Dead) {
			for t := range d.TasksOn(u.Name) {
				d.reviewCut(t)
			}
		}
		if n.Liveness == api.Dead && old.Liveness != api.Dead {
			d.markUnready(u.Name)
			d.loseMember(u.Name, "died")
		} else if n.Boot != old.Boot {
			d.loseMember(u.Name, "restarted")
		}
	}
}

// takeLabels applies the changes in the node's own labels, and leaves what operators set.
func (n *Node) takeLabels(before map[string]string) {
	after := n.Facts.Labels
	if maps.Equal(before, after) {
		return
	}
	labels := map[string]string{}
	for key, value := range n.Meta.Labels {
		if was, own := before[key]; !own || was != value {
			labels[key] = value
		} else if is, kept := after[key]; kept {
			labels[key] = is
		}
	}
	for key, value := range after {
		if was, own := before[key]; !own || was != value {
			labels[key] = value
		}
	}
	n.Base = n.edit()
	n.Meta.Labels = labels
}

// markUnready takes a dead node's tasks out of counts and endpoints. It reports them again if it returns.
func (d *draft) markUnready(node string) {
	for _, t := range slices.Collect(d.TasksOn(node)) {
		if state := t.State; state.Ready {
			state.Ready, state.Available = false, false
			d.setState(t, state)
		}
	}
}

func (d *draft) abandonTasksOn(node string, reason api.StopReason, cause string) {
	d.loseMember(node, cause)
	for _, t := range slices.Collect(d.TasksOn(node)) {
		if t.Live() {
			d.abandonTask(t, reason, cause)
		}
	}
}

func (d *draft) removeNode(n *Node) {
	d.abandonTasksOn(n.key, api.StopNodeLost, "was deleted")
	d.erase(n)
	d.nodeNames.delete(n.ID)
	d.unbindAll(n.key)
}
