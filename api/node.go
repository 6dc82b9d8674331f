package api

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Node is a machine that runs tasks. An agent creates it by enrolling.
type Node struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              NodeSpec   `json:"spec"`
	Status            NodeStatus `json:"status,omitzero"`
}

// Trust is a node's tier, set by its token or an operator.
type Trust string

// The tiers, least trusted first.
const (
	TrustDiscovered Trust = "discovered" // runs only work that asks for this tier
	TrustPaired     Trust = "paired"     // runs what an operator submitted
	TrustPinned     Trust = "pinned"     // also gets Secrets
)

var trustTiers = []Trust{TrustDiscovered, TrustPaired, TrustPinned}

// Rank orders the tiers from 0. It is -1 for anything else.
func (t Trust) Rank() int { return slices.Index(trustTiers, t) }

// NodeSpec is what operators decide about a node.
type NodeSpec struct {
	// Trust is discovered, paired or pinned.
	Trust Trust `json:"trust,omitempty"`
	// Unschedulable keeps new work away. Clearing it also cancels a drain.
	Unschedulable bool `json:"unschedulable,omitempty"`
	// UtilizationCap is the fraction of inventory.capacity that may be used, 1 by default.
	UtilizationCap *float64 `json:"utilizationCap,omitempty"`
	// Drain moves the node's work away. It is dropped unless Unschedulable is set.
	Drain *Drain `json:"drain,omitempty"`
}

// Cap is the utilization cap in force.
func (s NodeSpec) Cap() float64 { return valueOr(s.UtilizationCap, 1) }

// Drain asks for a node to be emptied. Any change to it starts the drain again.
type Drain struct {
	// ID tells one request from the next, and is echoed in the status.
	ID string `json:"id,omitempty"`
	// Deadline counts from when the request was stored. The default is 10m.
	Deadline Duration `json:"deadline,omitempty"`
	// Force stops tasks that have nowhere to go, and at the deadline all that are left.
	Force bool `json:"force,omitempty"`
}

// Liveness is the leader's verdict on a node.
type Liveness string

// The states of liveness. Only an alive node gets new work.
const (
	Alive   Liveness = "alive"
	Suspect Liveness = "suspect"
	Dead    Liveness = "dead"
	Unknown Liveness = "unknown"
)

// The conditions of a Node.
const (
	// ConditionGossipReachable is false while gossip cannot reach a node whose lease is current.
	ConditionGossipReachable = "GossipReachable"
	// ConditionIsolated says whether each workload runs under a user of its own.
	ConditionIsolated = "Isolated"
	// ConditionLimitsEnforced says whether CPU and memory claims are also limits.
	ConditionLimitsEnforced = "LimitsEnforced"
)

// NodeStatus is what berth knows of a node.
type NodeStatus struct {
	// ID derives from the node's key.
	ID string `json:"id,omitempty"`
	// Liveness is alive, suspect, dead or unknown.
	Liveness Liveness `json:"liveness,omitempty"`
	// Address is the host, without a port, at which the node's tasks are reached.
	Address string `json:"address,omitempty"`
	// Load is from 0 to 1. Unknown counts as full.
	Load *float64 `json:"load,omitempty"`
	// FreeMemory is what the machine last reported as available.
	FreeMemory Quantity `json:"freeMemory,omitempty"`
	// FactsExpireAt is the instant from which the inventory no longer counts.
	FactsExpireAt *metav1.Time `json:"factsExpireAt,omitempty"`
	// Inventory is what the node has.
	Inventory Inventory `json:"inventory,omitzero"`
	// Drain is the progress of spec.drain.
	Drain *DrainStatus `json:"drain,omitempty"`
	// Conditions are GossipReachable, Isolated and LimitsEnforced.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DrainPhase says how far a drain is.
type DrainPhase string

// The phases of a drain.
const (
	Draining     DrainPhase = "Draining"
	Drained      DrainPhase = "Drained"
	DrainExpired DrainPhase = "Expired" // the node stays cordoned, with what is left still running
)

// DrainStatus is the progress of a drain.
type DrainStatus struct {
	// ID is that of the request.
	ID string `json:"id,omitempty"`
	// Phase is Draining, Drained or Expired.
	Phase DrainPhase `json:"phase"`
	// Deadline is when the drain gives up.
	Deadline metav1.Time `json:"deadline"`
	// Remaining counts the unfinished tasks on the node.
	Remaining int32 `json:"remaining"`
	// Blocked says, for each workload that cannot move now, what it lacks.
	Blocked []string `json:"blocked,omitempty"`
}

// Inventory is what a node has, and what is taken by things outside berth.
type Inventory struct {
	// CPU is in cores.
	CPU Quantity `json:"cpu,omitempty"`
	// Memory is in bytes.
	Memory Quantity `json:"memory,omitempty"`
	// Capacity is in the operator's own unit of work.
	Capacity float64 `json:"capacity,omitempty"`
	// GPUs have distinct indexes.
	GPUs []GPU `json:"gpus,omitempty"`
	// Capabilities are devices, licences and measured figures.
	Capabilities []Capability `json:"capabilities,omitempty"`
	// Reserved is taken by things outside berth.
	Reserved Reserved `json:"reserved,omitzero"`
}

// GPU is one device.
type GPU struct {
	Index  int32    `json:"index"`
	UUID   string   `json:"uuid,omitempty"`
	Model  string   `json:"model,omitempty"`
	Memory Quantity `json:"memory,omitempty"`
}

// Provenance says how a fact is known.
type Provenance string

// The provenances, weakest first.
const (
	Claimed  Provenance = "claimed"
	Probed   Provenance = "probed"
	Measured Provenance = "measured"
)

var provenances = []Provenance{Claimed, Probed, Measured}

// Rank orders the provenances from 0. Empty counts as claimed.
func (p Provenance) Rank() int { return max(0, slices.Index(provenances, p)) }

// Capability is something that a node offers.
type Capability struct {
	// Name is free-form. Names that start with "perf." carry a Value.
	Name string `json:"name"`
	// Count is 1 by default.
	Count *int32 `json:"count,omitempty"`
	// Value is the figure of a perf.* capability. Higher is better.
	Value float64 `json:"value,omitempty"`
	// Attributes tell devices of one name apart.
	Attributes map[string]string `json:"attributes,omitempty"`
	// Provenance is claimed (the default), probed or measured.
	Provenance Provenance `json:"provenance,omitempty"`
}

// Units is the count on offer.
func (c Capability) Units() int32 { return valueOr(c.Count, 1) }

// Reserved is the part of an inventory that things outside berth use.
type Reserved struct {
	CPU      Quantity `json:"cpu,omitempty"`
	Memory   Quantity `json:"memory,omitempty"`
	Capacity float64  `json:"capacity,omitempty"`
	// Ports are written as 8080/tcp or 53/udp. A bare number is TCP.
	Ports        []string      `json:"ports,omitempty"`
	GPUs         []ReservedGPU `json:"gpus,omitempty"`
	Capabilities []Capability  `json:"capabilities,omitempty"`
}

// ReservedGPU is outside use of one GPU.
type ReservedGPU struct {
	Index     int32   `json:"index"`
	Share     float64 `json:"share,omitempty"`
	Exclusive bool    `json:"exclusive,omitempty"`
}

// Facts is what a node says of itself, and signs.
type Facts struct {
	// Address is the host, without a port, at which the node's tasks are reached.
	Address   string            `json:"address"`
	Labels    map[string]string `json:"labels,omitempty"`
	Inventory Inventory         `json:"inventory"`
	// Conditions leave LastTransitionTime unset, so that unchanged facts stay equal.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
