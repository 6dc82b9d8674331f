package transport

import (
	"time"

	"berth.dev/berth/api"
)

// LeaseDuration is how long an exclusive task may run, from when its node sent the renewal that was granted.
const LeaseDuration = 15 * time.Second

// Lease lets exclusive tasks run until LeaseDuration after the node sent the Renewal with this Sequence.
// It extends no other task. The leader sends one for each renewal, and again after it assigns an
// exclusive task, though it may arrive before that assignment.
type Lease struct {
	Sequence uint64   `msgpack:"s"`
	Tasks    []uint64 `msgpack:"t"`
}

// CheckpointCall puts or gets the checkpoint of the index of one of the node's tasks.
type CheckpointCall struct {
	ID   uint64 `msgpack:"i"`
	Task uint64 `msgpack:"t"`
	Put  bool   `msgpack:"p"`
	// Data is at most api.MaxCheckpointBytes.
	Data []byte `msgpack:"d"`
}

// CheckpointAnswer answers the call with the same ID, once Raft has it. Calls are answered in order.
// One that the session's end leaves unanswered may have taken effect.
type CheckpointAnswer struct {
	ID uint64 `msgpack:"i"`
	// Refusal says why nothing was done, such as that the task is not the index's released owner.
	Refusal string `msgpack:"r"`
	// Found and Data answer a get.
	Found bool   `msgpack:"f"`
	Data  []byte `msgpack:"d"`
}

// Prepare asks a node to check its part in a Commit, and to start nothing. It may be repeated on a new session.
type Prepare struct {
	// ID is unique to the Commit.
	ID uint64 `msgpack:"i"`
	// Templates have no Secrets, and no UID for a workload that does not exist yet.
	Templates []Template `msgpack:"p"`
	// Checks is empty for a node that only has tasks to stop.
	Checks []Check `msgpack:"c"`
}

// Check is one task that the Commit would start on the node.
type Check struct {
	// Template is a position in the Templates of the same message.
	Template int32        `msgpack:"t"`
	Index    int32        `msgpack:"x"`
	Binding  *api.Binding `msgpack:"b"`
}

// Receipt answers the Prepare with the same ID.
type Receipt struct {
	ID       uint64 `msgpack:"i"`
	Boot     string `msgpack:"b"`
	Protocol int    `msgpack:"v"`
	// Refusal, if set, says which workload lacks what, in at most api.MaxOutcomeText bytes.
	Refusal string `msgpack:"r"`
}
