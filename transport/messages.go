package transport

import (
	"time"

	"berth.dev/berth/api"
)

// NodeMessage goes from a node to the leader. It may carry several parts.
type NodeMessage struct {
	// Facts is a signed envelope. The first message of a session has one, and a Renewal.
	Facts []byte `msgpack:"f,omitempty"`
	// Boot is random for each run of the agent. The first message of a session has it.
	Boot    string   `msgpack:"b,omitempty"`
	Renewal *Renewal `msgpack:"r,omitempty"`
	// Reports has the latest state of tasks. After each full set of assignments a node reports all of them.
	Reports []Report `msgpack:"t,omitempty"`
	// Restarting announces that the agent is stopping and expects to return.
	Restarting bool            `msgpack:"x,omitempty"`
	Endpoints  *EndpointsQuery `msgpack:"e,omitempty"`
	Checkpoint *CheckpointCall `msgpack:"c,omitempty"`
	Receipt    *Receipt        `msgpack:"p,omitempty"`
	// Running goes in the first message of a session, from a node that has had no assignments in the cluster's epoch.
	Running []Running `msgpack:"u,omitempty"`
}

// MaxRunning bounds NodeMessage.Running.
const MaxRunning = 16384

// Running is enough of a task for a state that has forgotten it to keep its room.
type Running struct {
	ID        uint64       `msgpack:"i"`
	Namespace string       `msgpack:"n"`
	Workload  string       `msgpack:"w"`
	Index     int32        `msgpack:"x"`
	Binding   *api.Binding `msgpack:"b"`
	// Spec is a remnant of an api.WorkloadSpec, in JSON.
	Spec []byte `msgpack:"s"`
}

// Renewal renews a node's lease, and carries what changes too often to store.
type Renewal struct {
	Sequence uint64 `msgpack:"s"`
	// Load is from 0 to 1, and nil if unknown.
	Load *float64 `msgpack:"l"`
	// FreeMemory is in bytes, and nil if unknown.
	FreeMemory *int64 `msgpack:"m"`
	// GPUs has at most api.MaxEntries readings.
	GPUs []api.GPUReading `msgpack:"g,omitempty"`
}

// Report is the state of one of the node's tasks.
type Report struct {
	Task  uint64        `msgpack:"t"`
	State api.TaskState `msgpack:"s"`
}

// EndpointsQuery asks, on behalf of one of the node's tasks, for a workload's endpoints in that task's namespace.
type EndpointsQuery struct {
	ID       uint64 `msgpack:"i"`
	Task     uint64 `msgpack:"t"`
	Workload string `msgpack:"w"`
}

// MaxCrowd bounds LeaderMessage.Crowd, to half the time after which a leader gives a silent node up.
const MaxCrowd = 30 * time.Second

// LeaderMessage goes from the leader to a node. It may carry several parts.
type LeaderMessage struct {
	// Renewed is the Sequence of the latest Renewal that the leader has counted.
	Renewed uint64 `msgpack:"r,omitempty"`
	// Crowd, which comes with Renewed, is the time over which the fleet should spread its return if this leader is lost.
	Crowd       time.Duration     `msgpack:"n,omitempty"`
	Assignments *Assignments      `msgpack:"a,omitempty"`
	Logs        *LogRequest       `msgpack:"l,omitempty"`
	Endpoints   *EndpointsAnswer  `msgpack:"e,omitempty"`
	Checkpoint  *CheckpointAnswer `msgpack:"c,omitempty"`
	Prepare     *Prepare          `msgpack:"p,omitempty"`
	Lease       *Lease            `msgpack:"x,omitempty"`
}

// Assignments changes the set of tasks that a node should hold: those that the state has not seen finish.
type Assignments struct {
	// Revision is that of the state that they were read from. A node never acts on a lower one than it has seen.
	Revision uint64 `msgpack:"v"`
	// Full marks the messages that open a session. Together they are the whole set, and More is set on all but the last.
	Full bool `msgpack:"f"`
	More bool `msgpack:"m"`
	// Templates has those that Tasks refers to.
	Templates []Template   `msgpack:"p"`
	Tasks     []Assignment `msgpack:"t"`
	// Removed lists tasks that the state has seen finish, or has given up. The node stops any that still run.
	Removed []uint64 `msgpack:"r"`
}

// Template is one generation of a workload.
type Template struct {
	Namespace string `msgpack:"n"`
	Workload  string `msgpack:"w"`
	UID       string `msgpack:"u"`
	// Spec is an api.WorkloadSpec in JSON.
	Spec []byte `msgpack:"s"`
	// Secrets has the data of each Secret that the spec names and that exists, by name and key.
	Secrets map[string]map[string][]byte `msgpack:"x"`
}

// Assignment is one task. It is sent again whenever its generation rises.
type Assignment struct {
	// ID is unique in the cluster, and is also the fencing token.
	ID uint64 `msgpack:"i"`
	// Template is a position in the Templates of the same message.
	Template   int32        `msgpack:"t"`
	Generation uint32       `msgpack:"g"`
	Index      int32        `msgpack:"x"`
	Binding    *api.Binding `msgpack:"b"`
	// PriorAttempts were made by earlier tasks of the index, and count against its retries.
	PriorAttempts uint32 `msgpack:"p"`
	// Attempt is the latest that the state has heard of, so that a node that lost its own record counts on from it.
	Attempt uint32 `msgpack:"a"`
	Gang    *Gang  `msgpack:"n"`
	// Intake says whether the task may take in work.
	Intake api.Intake `msgpack:"k"`
	// Stop, if set, asks the node to end the task.
	Stop api.StopReason `msgpack:"s"`
	// GraceSeconds, if set, replaces the spec's stop.grace.
	GraceSeconds *int64 `msgpack:"c"`
	// Inherited marks a task of an earlier epoch, which may have ended since. Unknown marks one that the
	// state has only from the node's own account, so its template is a remnant.
	Inherited bool `msgpack:"h"`
	Unknown   bool `msgpack:"u"`
}

// Gang tells a member where the others are.
type Gang struct {
	// Peers has the address of each index.
	Peers     []string         `msgpack:"p"`
	MainPorts map[string]int32 `msgpack:"m"`
}

// LogRequest asks the node to dial the leader with a log stream of this id.
type LogRequest struct {
	Stream  uint64         `msgpack:"s"`
	Task    uint64         `msgpack:"t"`
	Options api.LogOptions `msgpack:"o"`
	// Metrics asks for the node's metrics, in place of a task's output.
	Metrics bool `msgpack:"m,omitempty"`
	// Profile asks for one of the agent's profiles instead. That of the CPU samples for Seconds.
	Profile string `msgpack:"p,omitempty"`
	Seconds int64  `msgpack:"d,omitempty"`
}

// EndpointsAnswer answers the EndpointsQuery with the same ID.
type EndpointsAnswer struct {
	ID        uint64         `msgpack:"i"`
	Found     bool           `msgpack:"f"`
	Endpoints []api.Endpoint `msgpack:"e"`
}
