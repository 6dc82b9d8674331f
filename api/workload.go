package api

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Workload is a program and how many copies of it to run.
type Workload struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              WorkloadSpec   `json:"spec"`
	Status            WorkloadStatus `json:"status,omitzero"`
}

// Mode says when a workload's tasks are done.
type Mode string

// The modes of a workload.
const (
	ModeService Mode = "Service" // keeps its replicas running
	ModeBatch   Mode = "Batch"   // runs each index to completion
	ModePerNode Mode = "PerNode" // keeps one task on each node that suits it
)

// WorkloadSpec is what the operator asks for. Only Command is required.
type WorkloadSpec struct {
	// Mode is Service (the default), Batch or PerNode.
	Mode Mode `json:"mode,omitempty"`
	// Replicas is the number of indexes, 1 by default. PerNode ignores it.
	Replicas *int32 `json:"replicas,omitempty"`
	// Command is the program and its arguments. $(VAR) expands from the task's environment; no shell runs.
	Command []string `json:"command"`
	// Env adds to the task's environment.
	Env map[string]string `json:"env,omitempty"`
	// Files are written to the task's own directory, by relative path.
	Files map[string]string `json:"files,omitempty"`
	// User is a Unix user that the agent allows. By default the workload gets a uid of its own.
	User string `json:"user,omitempty"`
	// WorkingDir is an absolute path. By default it is a fresh directory with the artifact and the files.
	WorkingDir string `json:"workingDir,omitempty"`
	// Secrets become files in $BERTH_SECRETS_DIR, and imply minTrust pinned.
	Secrets []string `json:"secrets,omitempty"`
	// SecretEnv sets variables from "secret/key", and implies minTrust pinned.
	SecretEnv map[string]string `json:"secretEnv,omitempty"`
	// Priority orders waiting work, highest first.
	Priority int32 `json:"priority,omitempty"`
	// Artifact is fetched, verified and unpacked before the task starts.
	Artifact *Artifact `json:"artifact,omitempty"`
	// Resources is what each task claims.
	Resources ResourceRequest `json:"resources,omitzero"`
	// Placement limits and ranks the nodes.
	Placement Placement `json:"placement,omitzero"`
	// Restart says what follows a process's exit.
	Restart Restart `json:"restart,omitzero"`
	// Timeout bounds one attempt.
	Timeout Duration `json:"timeout,omitempty"`
	// Ready is the readiness probe. Without one, a task is ready once started.
	Ready *Probe `json:"ready,omitempty"`
	// Update says how tasks are replaced, by an update or a drain.
	Update Update `json:"update,omitzero"`
	// Stop says how a task is ended.
	Stop Stop `json:"stop,omitzero"`
	// Exclusive asks that no index ever has two copies.
	Exclusive bool `json:"exclusive,omitempty"`
	// ReplaceAfter is an extra wait for a dead node to return.
	ReplaceAfter Duration `json:"replaceAfter,omitempty"`
	// After names workloads that must be ready (Service) or have succeeded (Batch) first.
	After []string `json:"after,omitempty"`
	// Schedule runs a Batch workload at set times.
	Schedule *Schedule `json:"schedule,omitempty"`
	// RestartToken replaces every task when it changes. `berth restart` sets it.
	RestartToken string `json:"restartToken,omitempty"`
}

// Artifact is a file or archive to fetch.
type Artifact struct {
	// URL is an http or https address.
	URL string `json:"url"`
	// SHA256 is the hash of the download, in hex.
	SHA256 string `json:"sha256"`
	// Package names the software, so that all its builds can be revoked.
	Package string `json:"package,omitempty"`
	// Signer is an Ed25519 public key, in base64.
	Signer string `json:"signer,omitempty"`
	// Signature is the signer's signature of the 32 bytes of the hash, in base64.
	Signature string `json:"signature,omitempty"`
}

// ResourceRequest is what one task claims on its node.
type ResourceRequest struct {
	// CPU is in cores.
	CPU Quantity `json:"cpu,omitempty"`
	// Memory is in bytes.
	Memory Quantity `json:"memory,omitempty"`
	// Capacity is in the operator's own unit of work.
	Capacity float64 `json:"capacity,omitempty"`
	// GPU asks for whole GPUs or a share of each.
	GPU *GPURequest `json:"gpu,omitempty"`
	// Ports are host ports.
	Ports []Port `json:"ports,omitempty"`
	// Capabilities are devices and licences.
	Capabilities []CapabilityRequest `json:"capabilities,omitempty"`
}

// GPURequest asks for Share of each of Count different GPUs.
type GPURequest struct {
	// Count is 1 by default.
	Count *int32 `json:"count,omitempty"`
	// Share is above 0 and at most 1, the default.
	Share *float64 `json:"share,omitempty"`
	// Memory is needed on each GPU.
	Memory Quantity `json:"memory,omitempty"`
	// Models lists the acceptable models. Empty means any.
	Models []string `json:"models,omitempty"`
}

// Protocol is tcp or udp.
type Protocol string

// The protocols of a port.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
)

// Port is a host port, given to the task as PORT_<NAME>.
type Port struct {
	// Name is unique in the workload.
	Name string `json:"name"`
	// Port is the number. Without one, berth picks.
	Port int32 `json:"port,omitempty"`
	// Protocol is tcp (the default) or udp.
	Protocol Protocol `json:"protocol,omitempty"`
}

// JobSocketCapability is matched and never consumed: all of a node's tasks can have a job socket.
const JobSocketCapability = Group + "/job-socket"

// CapabilityRequest asks for Count units of a node's capability.
type CapabilityRequest struct {
	// Name is the capability's name on the node.
	Name string `json:"name"`
	// Count is 1 by default.
	Count *int32 `json:"count,omitempty"`
	// Attributes must all be present, with these values.
	Attributes map[string]string `json:"attributes,omitempty"`
	// MinProvenance is claimed (the default), probed or measured.
	MinProvenance Provenance `json:"minProvenance,omitempty"`
}

// PlacementStrategy ranks the nodes that fit.
type PlacementStrategy string

// The placement strategies.
const (
	Spread PlacementStrategy = "Spread"
	Pack   PlacementStrategy = "Pack"
)

// Placement limits and ranks the nodes that a workload runs on.
type Placement struct {
	// Strategy is Spread or Pack. The default is Spread, and for GPU work the least stranded GPU.
	Strategy PlacementStrategy `json:"strategy,omitempty"`
	// NodeSelector is a label selector, such as "zone in (a,b),disk=ssd".
	NodeSelector string `json:"nodeSelector,omitempty"`
	// SpreadBy is a node label whose values get equal numbers of tasks.
	SpreadBy string `json:"spreadBy,omitempty"`
	// MaxPerNode limits the workload's tasks on one node. 0 means no limit.
	MaxPerNode int32 `json:"maxPerNode,omitempty"`
	// MinTrust is paired by default.
	MinTrust Trust `json:"minTrust,omitempty"`
	// Labels are what other workloads' Excludes see.
	Labels []string `json:"labels,omitempty"`
	// Excludes are labels that these tasks never share a node with.
	Excludes []string `json:"excludes,omitempty"`
	// Prefer favours some nodes.
	Prefer []Preference `json:"prefer,omitempty"`
	// Performance requires and favours a measured figure.
	Performance *Performance `json:"performance,omitempty"`
	// Gang starts, fails, retries and moves all replicas as one.
	Gang bool `json:"gang,omitempty"`
	// Sticky keeps each index on its first node, with a lasting $BERTH_DATA_DIR.
	Sticky bool `json:"sticky,omitempty"`
}

// Preference favours the nodes that match a selector.
type Preference struct {
	// NodeSelector is a label selector.
	NodeSelector string `json:"nodeSelector"`
	// Weight is from -100 to 100, and not 0.
	Weight int32 `json:"weight"`
}

// Performance requires a measured capability of at least Min.
type Performance struct {
	// Capability starts with "perf.".
	Capability string `json:"capability"`
	// Min is the lowest acceptable value.
	Min float64 `json:"min,omitempty"`
}

// RestartPolicy says which exits lead to another attempt.
type RestartPolicy string

// The restart policies.
const (
	RestartAlways    RestartPolicy = "Always"
	RestartOnFailure RestartPolicy = "OnFailure"
	RestartNever     RestartPolicy = "Never"
)

// Restart says what follows a process's exit.
type Restart struct {
	// Policy is Always, OnFailure or Never. The default is Always, and for Batch, Never.
	Policy RestartPolicy `json:"policy,omitempty"`
	// MaxRetries limits the attempts after the first. Absent means no limit.
	MaxRetries *int32 `json:"maxRetries,omitempty"`
	// Backoff spaces the attempts.
	Backoff Backoff `json:"backoff,omitzero"`
}

// Backoff doubles from First up to Max.
type Backoff struct {
	// First is 1s by default.
	First Duration `json:"first,omitempty"`
	// Max is 30s by default.
	Max Duration `json:"max,omitempty"`
}

// Probe decides whether a task is ready. It has exactly one of HTTP, TCP, Command and Socket.
type Probe struct {
	// HTTP passes on a status from 200 to 399.
	HTTP *HTTPProbe `json:"http,omitempty"`
	// TCP passes when the port accepts a connection.
	TCP *TCPProbe `json:"tcp,omitempty"`
	// Command passes when it exits 0.
	Command []string `json:"command,omitempty"`
	// Socket lets the task say so itself, on its job socket.
	Socket bool `json:"socket,omitempty"`
	// RestartAfter fails an attempt that stays unready this long.
	RestartAfter Duration `json:"restartAfter,omitempty"`
}

// HTTPProbe gets a path from one of the task's ports.
type HTTPProbe struct {
	// Port names one of resources.ports.
	Port string `json:"port"`
	// Path is / by default.
	Path string `json:"path,omitempty"`
}

// TCPProbe connects to one of the task's ports.
type TCPProbe struct {
	// Port names one of resources.ports.
	Port string `json:"port"`
}

// UpdateStrategy orders the start of a new task and the stop of the old one.
type UpdateStrategy string

// The update strategies.
const (
	Rolling  UpdateStrategy = "Rolling"
	Recreate UpdateStrategy = "Recreate"
	Handover UpdateStrategy = "Handover"
	Cutover  UpdateStrategy = "Cutover"
)

// Update says how tasks are replaced, by an update or a drain.
type Update struct {
	// Strategy is Rolling (the default), Recreate, Handover or Cutover.
	Strategy UpdateStrategy `json:"strategy,omitempty"`
	// MinAvailable limits stops. The default is the replicas less one.
	MinAvailable *int32 `json:"minAvailable,omitempty"`
	// MaxSurge is how many new tasks an update runs ahead. The default is a quarter of the replicas, rounded up.
	MaxSurge *int32 `json:"maxSurge,omitempty"`
	// MinReady is how long a new task must stay ready to count. The default is 0 with a probe, and 2s without.
	MinReady Duration `json:"minReady,omitempty"`
}

// Stop says how a task is ended.
type Stop struct {
	// Signal is SIGTERM by default.
	Signal string `json:"signal,omitempty"`
	// Delay passes between leaving the endpoints and the signal.
	Delay Duration `json:"delay,omitempty"`
	// Grace passes between the signal and SIGKILL. The default is 10s.
	Grace Duration `json:"grace,omitempty"`
}

// Overlap says what a schedule does when the last run has not ended.
type Overlap string

// The overlap policies.
const (
	OverlapDrop    Overlap = "Drop"
	OverlapQueue   Overlap = "Queue"
	OverlapReplace Overlap = "Replace"
)

// Schedule runs a Batch workload at set times.
type Schedule struct {
	// Cron has five fields, or is a descriptor such as @daily or @every 10m.
	Cron string `json:"cron"`
	// TimeZone is an IANA name, UTC by default.
	TimeZone string `json:"timeZone,omitempty"`
	// Overlap is Drop (the default), Queue or Replace.
	Overlap Overlap `json:"overlap,omitempty"`
	// Suspend skips runs while it is set.
	Suspend bool `json:"suspend,omitempty"`
}

// The conditions of a Workload.
const (
	// ConditionReady is true when every index has an up-to-date task that counts as ready,
	// or for Batch, has succeeded. A Task has it while it passes its probe.
	ConditionReady = "Ready"
	// ConditionWaiting is present while a task cannot be started or replaced, and says why.
	ConditionWaiting = "Waiting"
	// ConditionFailed is present when an index has failed for good, and says why.
	ConditionFailed = "Failed"
)

// WorkloadStatus is berth's count of a workload's tasks.
type WorkloadStatus struct {
	// ObservedGeneration is the generation that the counts refer to.
	ObservedGeneration int64 `json:"observedGeneration"`
	// Desired is the replicas, or for PerNode the nodes that suit it.
	Desired int32 `json:"desired"`
	// Replicas counts the tasks that have not finished.
	Replicas int32 `json:"replicas"`
	// Ready counts the tasks that are ready, and have been for minReady.
	Ready int32 `json:"ready"`
	// Updated counts the unfinished tasks that run the current spec.
	Updated int32 `json:"updated"`
	// Succeeded counts the indexes of the current spec or run that ended well.
	Succeeded int32 `json:"succeeded,omitempty"`
	// Failed counts the indexes of the current spec or run that failed for good.
	Failed int32 `json:"failed,omitempty"`
	// LastScheduleTime is when the latest scheduled run was due.
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
	// Bindings has the node of each sticky index.
	Bindings []StickyBinding `json:"bindings,omitempty"`
	// Conditions are Ready, Waiting and Failed.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// StickyBinding ties an index to the node that has its data.
type StickyBinding struct {
	Index int32  `json:"index"`
	Node  string `json:"node"`
}
