package fsm

import (
	"strconv"

	"berth.dev/berth/api"
)

// checkpoint is the state that an index passes from task to task.
type checkpoint struct {
	Key string `msgpack:"key"`
	// Owner is the latest task to have been released, or to have put. No earlier one may put.
	Owner uint64 `msgpack:"owner"`
	Found bool   `msgpack:"found"`
	Data  []byte `msgpack:"data"`
}

// CheckpointCall puts or gets the checkpoint of a task's index.
// A get goes through the log too, so that a deposed leader cannot answer with an old one.
type CheckpointCall struct {
	Node string `msgpack:"n"`
	Task uint64 `msgpack:"t"`
	Put  bool   `msgpack:"p"`
	Data []byte `msgpack:"d"`
}

// CheckpointResult answers a CheckpointCall.
type CheckpointResult struct {
	Refusal string
	Found   bool
	Data    []byte
}

// checkpointOf returns a copy of the record of a task's index.
func (v *View) checkpointOf(t *Task) checkpoint {
	key := t.Template.Key + " " + strconv.Itoa(int(t.Index))
	if c := v.checkpoints.get(key); c != nil {
		return *c
	}
	return checkpoint{Key: key}
}

// Outranked reports whether a later task has taken over the state of the task's index.
func (v *View) Outranked(t *Task) bool {
	return t.Template.Spec.Stateful() && t.ID < v.checkpointOf(t).Owner
}

func (d *draft) takeOwnership(t *Task) {
	c := d.checkpointOf(t)
	c.Owner = max(c.Owner, t.ID)
	d.checkpoints.set(c.Key, &c)
}

func (d *draft) callCheckpoints(calls []CheckpointCall) []CheckpointResult {
	results := make([]CheckpointResult, len(calls))
	for i, call := range calls {
		results[i] = d.callCheckpoint(call)
	}
	return results
}

func (d *draft) callCheckpoint(call CheckpointCall) CheckpointResult {
	t := d.TaskOn(call.Node, call.Task)
	if t == nil || !t.Live() {
		return CheckpointResult{Refusal: "the task has ended"}
	}
	w, c := d.Workload(t.Template.Key), d.checkpointOf(t)
	switch {
	case w == nil || w.Meta.UID != t.Template.UID:
		return CheckpointResult{Refusal: "the task's workload was deleted"}
	case !call.Put:
		return CheckpointResult{Found: c.Found, Data: c.Data}
	case len(call.Data) > api.MaxCheckpointBytes:
		return CheckpointResult{Refusal: "a checkpoint is at most " + string(api.Bytes(api.MaxCheckpointBytes))}
	case t.Intake == api.IntakeHeld:
		return CheckpointResult{Refusal: "the task has not been released"}
	case t.Quiesced():
		return CheckpointResult{Refusal: "the task has quiesced"}
	case t.ID < c.Owner:
		return CheckpointResult{Refusal: "a later task owns the index"}
	}
	d.checkpoints.set(c.Key, &checkpoint{Key: c.Key, Owner: t.ID, Found: true, Data: call.Data})
	return CheckpointResult{}
}
