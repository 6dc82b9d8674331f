package fsm

import (
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/placement"
)

// Task is a stored task. It is small, and takes Kubernetes form only when someone reads it.
type Task struct {
	// ID is the revision that created it, and so also its fencing token.
	ID       uint64       `msgpack:"id"`
	Revision uint64       `msgpack:"rev"`
	Template *Template    `msgpack:"-"`
	Node     string       `msgpack:"node"`
	Address  string       `msgpack:"addr"`
	Binding  *api.Binding `msgpack:"bind"`
	// Created and Changed, which is when State last did, are in Unix nanoseconds.
	Created int64         `msgpack:"born"`
	Changed int64         `msgpack:"at"`
	State   api.TaskState `msgpack:"state"`
	// Stop is set once berth has asked the task to end.
	Stop         api.StopReason `msgpack:"stop"`
	GraceSeconds *int64         `msgpack:"grace"`
	// Gang is the ID of the first of the tasks that were started together, or 0.
	Gang  uint64 `msgpack:"gang"`
	Index int32  `msgpack:"index"`
	// Generation rises with each change to what the node is asked to do.
	Generation    uint32     `msgpack:"gen"`
	PriorAttempts uint32     `msgpack:"prior"`
	Intake        api.Intake `msgpack:"intake"`
	// Fenced is set on an exclusive task that was given up without its node's word.
	// It may run until its lease has lapsed, so the record stays and its index starts nowhere.
	Fenced bool `msgpack:"fenced"`
	// Orphaned is set when its workload was deleted and it was left running.
	Orphaned bool `msgpack:"orphan"`
}

// sharePhase drops the decoder's copy of the commonest phase, so that a million tasks do not each keep one.
func (t *Task) sharePhase() {
	if t.State.Phase == api.PhaseRunning {
		t.State.Phase = api.PhaseRunning
	}
}

// Kind implements Record.
func (*Task) Kind() api.Kind { return api.KindTask }

// Name is the task's name in its namespace.
func (t *Task) Name() string { return api.TaskName(t.Template.Workload, t.Index, t.ID) }

// Live reports whether the task still holds its claim.
func (t *Task) Live() bool { return !t.State.Finished }

// MayRun reports whether a process of the task could exist.
func (t *Task) MayRun() bool { return t.Live() || t.Fenced }

// Quiesced reports whether the task has stopped its intake and put its last checkpoint.
func (t *Task) Quiesced() bool { return t.Intake == api.IntakeQuiesce && t.State.Quiesced }

// Available reports whether the task has been ready for minReady, whatever its intake.
func (t *Task) Available() bool { return t.State.Available && t.Stop == "" }

// Serving reports whether the task is among its workload's endpoints.
func (t *Task) Serving() bool { return t.State.Ready && t.Stop == "" && t.Intake == api.IntakeOpen }

// Claim is what the task holds while it is live.
func (t *Task) Claim() placement.Claim {
	return placement.Claim{Node: t.Node, Request: t.Template.Request, Index: t.Index, Binding: t.Binding}
}

// Header implements Record.
func (t *Task) Header() Header {
	cursor := t.Template.Key + " " + strconv.FormatUint(t.ID, 10)
	return Header{t.Template.Namespace, t.Name(), cursor, t.Revision, t.Revision, t.Template.labels}
}

// Object implements Record.
func (t *Task) Object() api.Object {
	template, name := t.Template, t.Name()
	created, changed := time.Unix(0, t.Created), time.Unix(0, t.Changed)
	state := t.State
	state.Ready, state.Available = t.Serving(), t.Serving() && t.Available()
	out := &api.Task{
		TypeMeta:  t.Kind().Resource().TypeMeta(),
		Namespace: template.Namespace, Name: name, UID: uidOf(string(template.UID) + name),
		ResourceVersion: strconv.FormatUint(t.Revision, 10), Generation: int64(t.Generation),
		CreationTimestamp: metav1.NewTime(created), Labels: template.labels,
		Spec: api.TaskSpec{
			Workload: template.Workload, Index: t.Index, Node: t.Node, Address: t.Address, Resources: template.Spec.Resources,
			WorkloadGeneration: template.Generation, FencingToken: t.ID, Intake: t.Intake, Stop: t.Stop,
		},
		Status: state.Status(t.Generation, created, changed),
	}
	if t.Binding != nil {
		out.Spec.Binding = *t.Binding
	}
	if !t.Orphaned {
		out.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: api.GroupVersion, Kind: string(api.KindWorkload), Name: template.Workload, UID: template.UID,
			Controller: new(true), BlockOwnerDeletion: new(true),
		}}
	}
	if t.Stop == api.StopDeleted {
		out.DeletionTimestamp, out.DeletionGracePeriodSeconds = new(metav1.NewTime(changed)), t.GraceSeconds
	}
	return out
}
