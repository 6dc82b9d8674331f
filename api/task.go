package api

import (
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Task is one index of one workload on one node. It never moves; it is replaced.
// Clients can read and delete it.
type Task struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              TaskSpec   `json:"spec"`
	Status            TaskStatus `json:"status,omitzero"`
}

// TaskSpec is where the leader put a task, and what it gave it.
type TaskSpec struct {
	Workload string `json:"workload"`
	Index    int32  `json:"index"`
	Node     string `json:"node"`
	// Address is the node's address when the task was placed.
	Address string `json:"address,omitempty"`
	Binding `json:",inline"`
	// Resources is what the task claims: the request of the spec that it was started with.
	Resources ResourceRequest `json:"resources,omitzero"`
	// WorkloadGeneration is the generation of the spec that the task was started with.
	WorkloadGeneration int64 `json:"workloadGeneration,omitempty"`
	// FencingToken is higher than that of every earlier task.
	FencingToken uint64 `json:"fencingToken,omitempty"`
	// Intake is Held or Quiesce while the task must take in no work.
	Intake Intake `json:"intake,omitempty"`
	// Stop is set once berth has asked the task to end, and says why.
	Stop StopReason `json:"stop,omitempty"`
}

// Binding is the concrete things that a claim was given on its node.
type Binding struct {
	// GPUs are indexes into the node's inventory.
	GPUs []int32 `json:"gpus,omitempty" msgpack:"g,omitempty"`
	// Ports has the number of each named port.
	Ports map[string]int32 `json:"ports,omitempty" msgpack:"p,omitempty"`
	// Devices are the capabilities that the task consumes.
	Devices []Device `json:"devices,omitempty" msgpack:"d,omitempty"`
}

// Device is Count units of the node's capability with exactly this name and these attributes.
type Device struct {
	Name       string            `json:"name" msgpack:"n"`
	Count      int32             `json:"count" msgpack:"c"`
	Attributes map[string]string `json:"attributes,omitempty" msgpack:"a"`
}

// Intake says whether a task may take in work. A task goes from Held to open (release),
// from open to Quiesce (quiesce), and from Quiesce back to open (resume).
type Intake string

// The states of intake.
const (
	IntakeOpen    Intake = ""
	IntakeHeld    Intake = "Held"
	IntakeQuiesce Intake = "Quiesce"
)

// MaxCheckpointBytes bounds a checkpoint: small state, or a reference to large state.
const MaxCheckpointBytes = 64 << 10

// StopReason says why berth ended a task.
type StopReason string

// The reasons for a stop.
const (
	StopDeleted    StopReason = "Deleted"    // the task or its workload was deleted
	StopScaledDown StopReason = "ScaledDown" // its index is no longer wanted
	StopUpdated    StopReason = "Updated"    // the spec changed, or a newer run began
	StopDrained    StopReason = "Drained"
	StopMisplaced  StopReason = "Misplaced" // its node no longer meets a placement rule, or lost its device
	StopRevoked    StopReason = "Revoked"   // by a revocation or a lowered tier
	StopNodeLost   StopReason = "NodeLost"
	StopSuperseded StopReason = "Superseded" // a later task has taken over its state
	StopGang       StopReason = "Gang"       // another member of its gang ended
)

// TaskName is the name of the task with this id.
func TaskName(workload string, index int32, id uint64) string {
	return workload + "-" + strconv.Itoa(int(index)) + "-" + strconv.FormatUint(id, 36)
}

// ParseTaskName undoes TaskName.
func ParseTaskName(name string) (workload string, id uint64, ok bool) {
	rest, suffix, _ := strings.CutLast(name, "-")
	workload, indexText, _ := strings.CutLast(rest, "-")
	id, idErr := strconv.ParseUint(suffix, 36, 64)
	index, indexErr := strconv.ParseInt(indexText, 10, 32)
	return workload, id, idErr == nil && indexErr == nil && name == TaskName(workload, int32(index), id)
}

// EnvName spells a port, device or attribute name as it appears in a variable: cardIndex is CARDINDEX, my-port is MY_PORT.
func EnvName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(name))
}
