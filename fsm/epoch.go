package fsm

import (
	"slices"
	"time"

	"berth.dev/berth/api"
)

const (
	// keptEpochs bounds the restores that the state remembers.
	keptEpochs = 16
	// unknownSuffix keeps unknown tasks apart from any workload of their name. It sorts before every character of a name.
	unknownSuffix = "#unknown"

	// These bound one node's unknown tasks, and the bytes that describe them. The node stops any more.
	maxUnknownTasks = 4096
	maxUnknownBytes = 4 << 20
)

// epochs is what the state knows of its restores.
type epochs struct {
	// Begun is in order.
	Begun []epoch `msgpack:"begun"`
	// LeasesInDoubt holds until a leader of the latest epoch has waited out the leases of those before.
	LeasesInDoubt bool `msgpack:"inDoubt"`
}

type epoch struct {
	Number uint64 `msgpack:"number"`
	// After is the last revision before it that the state has.
	After uint64 `msgpack:"after"`
}

// EpochNews is the leader's part in a restore.
type EpochNews struct {
	LeasesLapsed bool          `msgpack:"lapsed,omitempty"`
	Node         string        `msgpack:"node,omitempty"`
	Running      []UnknownTask `msgpack:"running,omitempty"`
}

// UnknownTask is a node's account of a task, which the leader has validated.
type UnknownTask struct {
	ID        uint64       `msgpack:"id"`
	Namespace string       `msgpack:"namespace"`
	Workload  string       `msgpack:"workload"`
	Index     int32        `msgpack:"index"`
	Binding   *api.Binding `msgpack:"bind"`
	// Spec is a remnant of an api.WorkloadSpec, in JSON.
	Spec []byte `msgpack:"spec"`
}

// Epoch is 0 unless the state has been restored or recovered.
func (v *View) Epoch() uint64 {
	if begun := v.epochs.Begun; len(begun) > 0 {
		return begun[len(begun)-1].Number
	}
	return 0
}

// LeasesInDoubt reports whether an exclusive task that the state never heard of could still hold a lease.
func (v *View) LeasesInDoubt() bool { return v.epochs.LeasesInDoubt }

// Forgot reports whether a task with this id would have begun in the time that a restore lost.
func (v *View) Forgot(id uint64) bool {
	return slices.ContainsFunc(v.epochs.Begun, func(e epoch) bool { return e.After < id && id < api.EpochStart(e.Number) })
}

// BeginEpoch moves a state that no server is running on to an epoch, taken from the clock and above the stored one.
func (f *FSM) BeginEpoch(now time.Time) {
	d := f.View().draft()
	d.command = &Command{Time: now.UnixNano()}
	next := epoch{Number: max(uint64(max(0, now.Unix())), d.revision>>api.EpochBits+1), After: d.revision}
	kept := d.epochs.Begun[max(0, len(d.epochs.Begun)+1-keptEpochs):]
	d.epochs, d.revision = epochs{slices.Concat(kept, []epoch{next}), true}, api.EpochStart(next.Number)

	// A node gets no new work before it has said what it runs.
	for _, old := range slices.Collect(All[*Node](&d.View, "")) {
		if old.Liveness == api.Alive {
			n := old.copyWith(old.Base)
			n.Presence = Presence{Liveness: api.Suspect}
			d.save(n)
		}
	}
	// An exclusive task may have had a successor since, with a higher token.
	for _, t := range slices.Collect(d.Tasks()) {
		if t.Live() && t.Template.Spec.Exclusive {
			d.abandonTask(t, api.StopNodeLost, "lost its lease when the cluster was restored")
		}
	}
	d.saveWorkloads()
	f.reset(new(d.View))
}

func (d *draft) takeEpochNews(news *EpochNews) {
	d.epochs.LeasesInDoubt = d.epochs.LeasesInDoubt && !news.LeasesLapsed
	n := d.Node(news.Node)
	if n == nil || d.NodeRevoked(n.key, n.ID) {
		return
	}
	count, size := 0, 0
	for t := range d.TasksOn(n.key) {
		if t.Template.Unknown {
			count, size = count+1, size+len(t.Template.JSON)+len(toJSON(t.Binding))
		}
	}
	for _, u := range news.Running {
		template := &Template{Namespace: u.Namespace, Workload: u.Workload, JSON: u.Spec, Unknown: true}
		if !d.Forgot(u.ID) || d.tasks.get(u.ID) != nil || template.derive() != nil {
			continue
		}
		if count, size = count+1, size+len(u.Spec)+len(toJSON(u.Binding)); count > maxUnknownTasks || size > maxUnknownBytes {
			return
		}
		// Held keeps it out of endpoints, and leaves its process as it is, released or not.
		d.setTask(nil, &Task{
			ID: u.ID, Template: template, Node: n.key, Address: n.Facts.Address, Binding: u.Binding, Index: u.Index,
			Created: d.command.Time, Changed: d.command.Time, State: api.TaskState{Phase: api.PhasePending},
			Generation: 1, Intake: api.IntakeHeld, Orphaned: true,
		})
	}
}

// UnknownTasks counts those that still run.
func (v *View) UnknownTasks() int { return v.unknownTasks }

func (d *draft) countLive(t *Task, sign int) {
	if d.liveTasks += sign; t.Template.Unknown {
		d.unknownTasks += sign
	}
}
