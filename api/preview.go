package api

// Preview is what a Commit or a drain would do to the cluster as it stands.
type Preview struct {
	// Parent is the version of the catalog that a Commit was planned against. A drain has none.
	Parent *uint64      `json:"parent,omitempty"`
	Diffs  []Diff       `json:"diffs,omitempty"`
	Tasks  []TaskChange `json:"tasks"`
	// Gaps says, for each workload that would for a time have no task serving, why.
	Gaps []string `json:"gaps,omitempty"`
	// Problems says why a Commit would be aborted, or what would block a drain.
	Problems []string `json:"problems,omitempty"`
}

// TaskAction is what would happen to one index.
type TaskAction string

// The actions of a preview.
const (
	TaskStart   TaskAction = "start"
	TaskStop    TaskAction = "stop"
	TaskReplace TaskAction = "replace" // on the same node
	TaskMove    TaskAction = "move"
	TaskQueue   TaskAction = "queue"  // Batch work, placed when there is room
	TaskFinish  TaskAction = "finish" // Batch work that a drain lets run until its deadline
	TaskStay    TaskAction = "stay"   // it has nowhere to go
)

// TaskChange is one index's part in a Preview.
type TaskChange struct {
	Namespace string     `json:"namespace"`
	Workload  string     `json:"workload"`
	Index     int32      `json:"index"`
	Action    TaskAction `json:"action"`
	// Task and From are the running task and its node. To is the new task's node.
	Task string `json:"task,omitempty"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// StopsFirst is set when the old task would be gone before the new one starts.
	StopsFirst bool `json:"stopsFirst,omitempty"`
}

// CommitPreviewRequest asks what a Commit would do.
type CommitPreviewRequest struct {
	// Name is optional, and appears only in errors.
	Name string     `json:"name,omitempty"`
	Spec CommitSpec `json:"spec"`
	// NewSecrets names the Secrets that would be created or replaced before it. They are taken to have every key.
	NewSecrets []string `json:"newSecrets,omitempty"`
}

// DrainPreviewRequest asks what draining these nodes together would do.
type DrainPreviewRequest struct {
	Nodes []string `json:"nodes"`
	Force bool     `json:"force,omitempty"`
}
