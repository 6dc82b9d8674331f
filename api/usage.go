package api

// FleetUsage is how full every node is, in order of name.
type FleetUsage struct {
	ResourceVersion string      `json:"resourceVersion"`
	Items           []NodeUsage `json:"items"`
}

// NodeUsage sets what is claimed on a node against what it has.
type NodeUsage struct {
	Name          string     `json:"name"`
	Liveness      Liveness   `json:"liveness"`
	Trust         Trust      `json:"trust"`
	Unschedulable bool       `json:"unschedulable,omitzero"`
	Drain         DrainPhase `json:"drain,omitzero"`
	// Tasks counts those that have not finished.
	Tasks    int64      `json:"tasks"`
	MilliCPU Claims     `json:"milliCPU"`
	Memory   Claims     `json:"memory"`
	GPUs     []GPUUsage `json:"gpus,omitempty"`
	// Load, from 0 to 1, and FreeMemory, in bytes, are what the machine last reported.
	Load       *float64 `json:"load,omitempty"`
	FreeMemory *int64   `json:"freeMemory,omitempty"`
}

// Claims is one resource of a node. Claimed includes what is reserved outside berth.
type Claims struct {
	Claimed int64 `json:"claimed"`
	Total   int64 `json:"total"`
}

// GPUUsage is the share of one GPU that is claimed, or reserved outside berth.
type GPUUsage struct {
	Index   int32   `json:"index"`
	Model   string  `json:"model,omitempty"`
	Claimed float64 `json:"claimed"`
}
