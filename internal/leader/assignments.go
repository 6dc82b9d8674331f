package leader

import (
	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

// A message is closed once it holds this much. One more template keeps it within transport.MaxFrame.
const (
	messageBytes    = 2 << 20
	assignmentBytes = 256 // a generous size for one assignment
)

// assignments builds the messages for all of a node's tasks, or for those that changed.
func (l *Leader) assignments(view *fsm.View, node string, full bool, changed []uint64) (_ []*transport.Assignments, exclusive bool) {
	b := batcher{Leader: l, view: view, node: view.Node(node), full: full}
	if b.node == nil {
		return nil, false
	}
	if full {
		b.message() // an empty set is news too
		for t := range view.TasksOn(node) {
			if t.Live() {
				b.add(t)
			}
		}
		return b.messages, b.exclusive
	}
	for _, id := range distinct(changed) {
		if t := view.TaskOn(node, id); t != nil && t.Live() {
			b.add(t)
		} else {
			message := b.message()
			message.Removed, b.bytes = append(message.Removed, id), b.bytes+assignmentBytes
		}
	}
	return b.messages, b.exclusive
}

// batcher packs assignments into messages, each with the templates that it needs.
type batcher struct {
	*Leader
	view      *fsm.View
	node      *fsm.Node
	full      bool
	exclusive bool // some task needs a lease
	messages  []*transport.Assignments
	templates map[*fsm.Template]int32
	gangs     map[uint64]*transport.Gang
	bytes     int
}

// message returns the one that has room.
func (b *batcher) message() *transport.Assignments {
	if count := len(b.messages); count == 0 || b.bytes > messageBytes {
		if count > 0 {
			b.messages[count-1].More = b.full
		}
		b.messages = append(b.messages, &transport.Assignments{Revision: b.view.Revision(), Full: b.full})
		b.templates, b.bytes = map[*fsm.Template]int32{}, 0
	}
	return b.messages[len(b.messages)-1]
}

func (b *batcher) add(t *fsm.Task) {
	message := b.message()
	b.exclusive = b.exclusive || t.Template.Spec.Exclusive
	position, sent := b.templates[t.Template]
	if !sent {
		position = int32(len(message.Templates))
		b.templates[t.Template] = position
		message.Templates = append(message.Templates, b.template(t.Template))
	}
	assignment := transport.Assignment{
		ID: t.ID, Template: position, Generation: t.Generation, Index: t.Index, Binding: t.Binding,
		PriorAttempts: t.PriorAttempts, Attempt: t.State.Attempt, Intake: t.Intake, Stop: t.Stop, GraceSeconds: t.GraceSeconds,
		Inherited: t.ID < api.EpochStart(b.view.Epoch()), Unknown: t.Template.Unknown,
	}
	if b.bytes += assignmentBytes; t.Gang != 0 {
		assignment.Gang = b.gang(t)
		b.bytes += 48 * len(assignment.Gang.Peers)
	}
	message.Tasks = append(message.Tasks, assignment)
}

// template includes Secrets for a pinned node only.
func (b *batcher) template(t *fsm.Template) transport.Template {
	out := transport.Template{Namespace: t.Namespace, Workload: t.Workload, UID: string(t.UID), Spec: t.JSON}
	if b.bytes += len(t.JSON); b.node.Spec.Trust != api.TrustPinned || b.view.NodeRevoked(b.node.Key(), b.node.ID) {
		return out
	}
	size := 0
	for _, name := range t.Spec.SecretNames() {
		stored := fsm.Lookup[*fsm.Secret](b.view, api.Key(t.Namespace, name))
		if stored == nil {
			continue
		}
		if size += len(stored.Body); size > api.MaxWorkloadSecretBytes {
			break
		}
		secret, err := stored.Open(b.config.Secrets)
		if err != nil {
			b.config.Logger.Error("cannot send a secret", "error", err)
			continue
		}
		if out.Secrets == nil {
			out.Secrets = map[string]map[string][]byte{}
		}
		out.Secrets[name] = secret.Data
	}
	b.bytes += size
	return out
}

func (b *batcher) gang(t *fsm.Task) *transport.Gang {
	if known := b.gangs[t.Gang]; known != nil {
		return known
	}
	gang := &transport.Gang{Peers: make([]string, t.Template.Spec.ReplicaCount())}
	for peer := range b.view.TasksOf(t.Template.Namespace, t.Template.Workload) {
		if peer.Gang == t.Gang && int(peer.Index) < len(gang.Peers) {
			if gang.Peers[peer.Index] = peer.Address; peer.Index == 0 && peer.Binding != nil {
				gang.MainPorts = peer.Binding.Ports
			}
		}
	}
	if b.gangs == nil {
		b.gangs = map[uint64]*transport.Gang{}
	}
	b.gangs[t.Gang] = gang
	return gang
}
