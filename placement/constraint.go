package placement

import (
	"math/bits"
	"slices"
)

// Constraint names a rule that a node must meet to take a task.
type Constraint string

// The constraints, in the order of evaluation.
const (
	NodeRevoked     Constraint = "node_revoked"
	Liveness        Constraint = "liveness"
	Unschedulable   Constraint = "unschedulable"
	FactsExpired    Constraint = "facts_expired"
	Trust           Constraint = "trust"
	WorkloadRevoked Constraint = "workload_revoked"
	Selector        Constraint = "selector"
	CoResidency     Constraint = "co_residency"
	MaxPerNode      Constraint = "max_per_node"
	CPU             Constraint = "cpu"
	Memory          Constraint = "memory"
	Capacity        Constraint = "capacity"
	GPU             Constraint = "gpu"
	Ports           Constraint = "ports"
	Capabilities    Constraint = "capabilities"
	Performance     Constraint = "performance"
)

var constraints = [...]Constraint{
	NodeRevoked, Liveness, Unschedulable, FactsExpired, Trust, WorkloadRevoked, Selector, CoResidency,
	MaxPerNode, CPU, Memory, Capacity, GPU, Ports, Capabilities, Performance,
}

// Constraints lists them all, in the order of evaluation.
func Constraints() []Constraint { return slices.Clone(constraints[:]) }

// failures is a set of constraints, with one bit for each in the order above.
type failures uint16

const (
	failNodeRevoked failures = 1 << iota
	failLiveness
	failUnschedulable
	failFactsExpired
	failTrust
	failWorkloadRevoked
	failSelector
	failCoResidency
	failMaxPerNode
	failCPU // the dimensions follow in their order
	failMemory
	failCapacity
	failGPU
	failPorts
	failCapabilities
	failPerformance
)

func (f failures) when(failed bool) failures {
	if failed {
		return f
	}
	return 0
}

// first is the earliest constraint in the set, or "".
func (f failures) first() Constraint {
	if f == 0 {
		return ""
	}
	return constraints[bits.TrailingZeros16(uint16(f))]
}
