package api

// Explanation says why a workload's tasks wait, and why the others are where they are.
type Explanation struct {
	Workload string `json:"workload"`
	// Summary is the answer in one sentence.
	Summary string `json:"summary"`
	// Waiting is absent when nothing waits for room.
	Waiting *Shortfall `json:"waiting,omitempty"`
	// Placed explains the first placed tasks, or the one that was asked about.
	Placed []Choice `json:"placed,omitempty"`
}

// Shortfall says why no node takes a task.
type Shortfall struct {
	// Tasks counts the tasks that wait.
	Tasks int `json:"tasks"`
	// Nodes counts the nodes that were considered.
	Nodes int `json:"nodes"`
	// Constraints has those that some node fails, in the order of evaluation.
	Constraints []FailedConstraint `json:"constraints,omitempty"`
	// NearestMiss is a sentence such as "n7 has 3.5Gi free, needs 4Gi".
	NearestMiss string `json:"nearestMiss,omitempty"`
	// Note gives a cause that is not one node's: a gang that fits in part, or room kept for earlier work.
	Note string `json:"note,omitempty"`
}

// FailedConstraint counts the nodes that fail one constraint.
type FailedConstraint struct {
	Constraint string `json:"constraint"`
	Nodes      int    `json:"nodes"`
	// Examples names the first few.
	Examples []string `json:"examples,omitempty"`
}

// Choice says what speaks for a task's node, as the cluster stands now.
type Choice struct {
	Task  string `json:"task,omitempty"`
	Index int32  `json:"index"`
	Node  string `json:"node"`
	// Reasons are in plain words, the weightiest first.
	Reasons []string `json:"reasons,omitempty"`
	// RunnerUp is the best other node that fits.
	RunnerUp string `json:"runnerUp,omitempty"`
}
