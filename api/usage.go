package api

import (
	"cmp"
	"slices"
)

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

// GPUUsage is how full one GPU is.
type GPUUsage struct {
	Index int32  `json:"index"`
	Model string `json:"model,omitempty"`
	// Claimed is the share that tasks claim, or that is reserved outside berth.
	Claimed float64 `json:"claimed"`
	// Memory is what it has, in bytes.
	Memory int64 `json:"memory,omitzero"`
	// Utilization, from 0 to 1, and UsedMemory, in bytes, are what the machine last measured.
	Utilization *float64 `json:"utilization,omitempty"`
	UsedMemory  *int64   `json:"usedMemory,omitempty"`
}

// GPUReading is one measurement of a GPU. What the driver cannot tell is nil.
type GPUReading struct {
	Index int32 `msgpack:"i"`
	// BusyPercent is the part of the driver's last sample, of a second or less, in which a kernel ran.
	BusyPercent *uint8  `msgpack:"b"`
	UsedMiB     *uint32 `msgpack:"m"`
}

// TakeReadings fills in the measured use of the node's GPUs, which are in order of index.
func (n *NodeUsage) TakeReadings(readings []GPUReading) {
	for _, reading := range readings {
		i, found := slices.BinarySearchFunc(n.GPUs, reading.Index, func(g GPUUsage, index int32) int { return cmp.Compare(g.Index, index) })
		if found {
			n.GPUs[i].Utilization, n.GPUs[i].UsedMemory = reading.Use()
		}
	}
}

// Use gives the reading as a share from 0 to 1, and as bytes.
func (r GPUReading) Use() (utilization *float64, usedMemory *int64) {
	if r.BusyPercent != nil {
		utilization = new(float64(min(*r.BusyPercent, 100)) / 100)
	}
	if r.UsedMiB != nil {
		usedMemory = new(int64(*r.UsedMiB) << 20)
	}
	return utilization, usedMemory
}
