package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Commit changes many workloads of a namespace, all or none. Its name is its identity:
// creating it again with the same spec returns the stored one, and with another spec is a conflict.
type Commit struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              CommitSpec   `json:"spec"`
	Status            CommitStatus `json:"status,omitzero"`
}

// CommitSpec is the plan. It cannot change once it is stored.
type CommitSpec struct {
	// Workloads are created, or replace those of the same name.
	Workloads []CommitWorkload `json:"workloads,omitempty"`
	// Prune deletes every workload of the namespace that is not listed.
	Prune bool `json:"prune,omitempty"`
	// Revert, in place of Workloads and Prune, plans the catalog as it stood at this version.
	Revert *uint64 `json:"revert,omitempty"`
	// Parent, if given, must be the catalog's version.
	Parent *uint64 `json:"parent,omitempty"`
	// Deadline bounds the time to Committed. The default is 5m.
	Deadline Duration `json:"deadline,omitempty"`
}

// CommitWorkload is one workload of a plan. Its labels and annotations replace those that the last commit or apply gave.
type CommitWorkload struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Spec        WorkloadSpec      `json:"spec"`
}

// CommitPhase says how far a Commit is.
type CommitPhase string

// The phases of a Commit.
const (
	CommitPending     CommitPhase = "Pending"     // it waits for earlier Commits, and for a drain's moves in flight
	CommitPlanned     CommitPhase = "Planned"     // room is held, and the roster is frozen
	CommitPreparing   CommitPhase = "Preparing"   // each node of the roster checks its part
	CommitQuiescing   CommitPhase = "Quiescing"   // running Cutover tasks stop intake and checkpoint
	CommitCutPrepared CommitPhase = "CutPrepared" // every checkpoint is in
	CommitCommitted   CommitPhase = "Committed"   // the catalog is swapped, for good
	CommitActivating  CommitPhase = "Activating"  // tasks are changing over
	CommitActive      CommitPhase = "Active"
	CommitSuperseded  CommitPhase = "Superseded" // a later change replaced it while it was activating
	CommitAborted     CommitPhase = "Aborted"    // nothing changed
)

// Finished reports whether no other phase follows.
func (p CommitPhase) Finished() bool {
	return p == CommitActive || p == CommitSuperseded || p == CommitAborted
}

// The reasons for which a Commit is aborted.
const (
	AbortUnplaceable   = "Unplaceable"
	AbortRefused       = "Refused"
	AbortLeaderChanged = "LeaderChanged"
	AbortNodeLost      = "NodeLost"
	AbortRequested     = "Requested"
	AbortDeadline      = "Deadline"
)

// CommitStatus is the progress and result of a Commit.
type CommitStatus struct {
	// Phase is Pending, Planned, Preparing, Quiescing, CutPrepared, Committed, Activating, Active, Superseded or Aborted.
	Phase CommitPhase `json:"phase,omitempty"`
	// Reason says in one word why it was aborted.
	Reason string `json:"reason,omitempty"`
	// Message says why it was aborted or superseded, or what it waits for before it is committed.
	Message string `json:"message,omitempty"`
	// Version is the catalog's version once it is committed.
	Version uint64 `json:"version,omitempty"`
	// Changes lists the workloads whose spec it changes.
	Changes []Change `json:"changes,omitempty"`
	// Roster names the nodes that take part.
	Roster []string `json:"roster,omitempty"`
	// Timeline has each phase that it has entered.
	Timeline []PhaseChange `json:"timeline,omitempty"`
}

// PhaseChange is when a Commit entered a phase.
type PhaseChange struct {
	Phase CommitPhase      `json:"phase"`
	Time  metav1.MicroTime `json:"time"`
}

// Action is what a change does to a workload.
type Action string

// The actions of a change.
const (
	ActionCreate Action = "create"
	ActionUpdate Action = "update"
	ActionDelete Action = "delete"
)

// Change is one workload's part in a change to the catalog.
type Change struct {
	Workload string `json:"workload"`
	Action   Action `json:"action"`
}

// Link is one change to a namespace's catalog, as history shows it.
type Link struct {
	Version       uint64   `json:"version"`
	ParentVersion uint64   `json:"parentVersion"`
	Digest        string   `json:"digest"`
	ParentDigest  string   `json:"parentDigest"`
	Changes       []Change `json:"changes"`
	// Sequence is the index of the Raft entry that holds the change.
	Sequence uint64      `json:"sequence"`
	Leader   LeaderProof `json:"leader"`
	User     string      `json:"user"`
	Time     metav1.Time `json:"time"`
	// Commit is empty for a direct write.
	Commit string `json:"commit,omitempty"`
	// Diffs is filled in only when one link is asked for.
	Diffs []Diff `json:"diffs,omitempty"`
}

// Diff is one workload's spec before and after a change. Before is absent for a creation, and After for a deletion.
type Diff struct {
	Workload string        `json:"workload"`
	Action   Action        `json:"action"`
	Before   *WorkloadSpec `json:"before,omitempty"`
	After    *WorkloadSpec `json:"after,omitempty"`
}

// Audit is the result of replaying a namespace's chain.
type Audit struct {
	// From is the version of the baseline, and Version that of the live catalog.
	From    uint64 `json:"from"`
	Version uint64 `json:"version"`
	Digest  string `json:"digest"`
	// Fault names the first link that is wrong, and is empty for a sound chain.
	Fault string `json:"fault,omitempty"`
}

// LeaderProof names one leadership of one run of one server.
type LeaderProof struct {
	Server string `json:"server" msgpack:"s"`
	Boot   string `json:"boot" msgpack:"b"`
	Term   uint64 `json:"term" msgpack:"t"`
}
