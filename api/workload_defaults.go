package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
)

// Default fills in the fields that readers expect to see. Defaults that depend on
// other fields are methods instead, so that they follow later edits.
func (s *WorkloadSpec) Default() {
	s.Mode = cmp.Or(s.Mode, ModeService)
	if s.Replicas == nil {
		s.Replicas = new(int32(1))
	}
}

// ReplicaCount is the number of indexes of a Service or Batch workload.
func (s *WorkloadSpec) ReplicaCount() int32 { return valueOr(s.Replicas, 1) }

// RestartPolicy is the policy in force.
func (s *WorkloadSpec) RestartPolicy() RestartPolicy {
	if s.Mode == ModeBatch {
		return cmp.Or(s.Restart.Policy, RestartNever)
	}
	return cmp.Or(s.Restart.Policy, RestartAlways)
}

// MaxWorkloadSecretBytes bounds the Secrets of one workload together, so that they fit in a message to a node.
const MaxWorkloadSecretBytes = 8 << 20

// SecretNames lists the Secrets that a task needs, sorted.
func (s *WorkloadSpec) SecretNames() []string {
	names := slices.Clone(s.Secrets)
	for ref := range maps.Values(s.SecretEnv) {
		name, _, _ := strings.Cut(ref, "/")
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// MinTrust is the lowest tier that may run the workload.
func (s *WorkloadSpec) MinTrust() Trust {
	if len(s.Secrets)+len(s.SecretEnv) > 0 {
		return TrustPinned
	}
	return cmp.Or(s.Placement.MinTrust, TrustPaired)
}

// NeedsJobSocket reports whether a node must have JobSocketCapability.
func (s *WorkloadSpec) NeedsJobSocket() bool {
	return s.Ready != nil && s.Ready.Socket || s.Stateful()
}

// Stateful reports whether a task passes a checkpoint to the one that replaces it.
func (s *WorkloadSpec) Stateful() bool {
	return s.Update.Strategy == Handover || s.Update.Strategy == Cutover
}

// MinReady is how long a new task must stay ready to count.
func (s *WorkloadSpec) MinReady() time.Duration {
	if s.Ready != nil {
		return s.Update.MinReady.Or(0)
	}
	return s.Update.MinReady.Or(2 * time.Second)
}

// MinAvailable is how many of the desired tasks must stay ready while others are stopped.
func (s *WorkloadSpec) MinAvailable(desired int32) int32 {
	return min(desired, valueOr(s.Update.MinAvailable, max(0, desired-1)))
}

// MaxSurge is how many new tasks an update may run ahead of the old ones.
func (s *WorkloadSpec) MaxSurge(desired int32) int32 {
	return valueOr(s.Update.MaxSurge, (desired+3)/4)
}

// Units is the number of GPUs asked for.
func (g *GPURequest) Units() int32 { return valueOr(g.Count, 1) }

// Fraction is the share asked of each GPU.
func (g *GPURequest) Fraction() float64 { return valueOr(g.Share, 1) }

// Units is the count asked for.
func (c CapabilityRequest) Units() int32 { return valueOr(c.Count, 1) }

// Transport is the protocol in force.
func (p Port) Transport() Protocol { return cmp.Or(p.Protocol, TCP) }

// Delay is the wait before the next attempt, after this many failures in a row.
func (b Backoff) Delay(failures uint32) time.Duration {
	delay := b.First.Or(time.Second)
	limit := b.Max.Or(max(delay, 30*time.Second))
	for ; failures > 1 && 0 < delay && delay < limit; failures-- {
		delay *= 2
	}
	return min(delay, limit)
}

// SignalName is the signal in force.
func (s Stop) SignalName() string { return cmp.Or(s.Signal, "SIGTERM") }

// GracePeriod is the time between the signal and SIGKILL.
func (s Stop) GracePeriod() time.Duration { return s.Grace.Or(10 * time.Second) }

// RunHash is equal for two specs whose tasks run alike.
type RunHash [16]byte

// RunHash covers what a task is started with, and nothing that only steers the leader.
// Two spellings of one value hash alike. It may differ between releases, so never store it.
func (s *WorkloadSpec) RunHash() RunHash {
	run := WorkloadSpec{
		Mode: cmp.Or(s.Mode, ModeService), Command: s.Command, Env: s.Env, Files: s.Files, User: s.User,
		WorkingDir: s.WorkingDir, Secrets: s.Secrets, SecretEnv: s.SecretEnv, Artifact: s.Artifact,
		Resources: s.Resources.resolved(), Exclusive: s.Exclusive, RestartToken: s.RestartToken,
		Placement: Placement{Gang: s.Placement.Gang, Sticky: s.Placement.Sticky},
		Timeout:   s.Timeout.resolved(0),
		Stop:      Stop{s.Stop.SignalName(), s.Stop.Delay.resolved(0), s.Stop.Grace.resolved(s.Stop.GracePeriod())},
		Restart: Restart{s.RestartPolicy(), s.Restart.MaxRetries, Backoff{
			s.Restart.Backoff.First.resolved(time.Second), s.Restart.Backoff.Max.resolved(30 * time.Second),
		}},
	}
	if s.Ready != nil {
		run.Ready = new(*s.Ready)
		run.Ready.RestartAfter = s.Ready.RestartAfter.resolved(0)
	}
	if s.Placement.Gang {
		run.Replicas = new(s.ReplicaCount()) // every member is told the gang's size
	}
	encoded, _ := json.Marshal(run) // fails only on NaN, which validation refuses
	sum := sha256.Sum256(encoded)
	return RunHash(sum[:16])
}

func (d Duration) resolved(fallback time.Duration) Duration { return Duration(d.Or(fallback).String()) }

func (r ResourceRequest) resolved() ResourceRequest {
	r.CPU, r.Memory = MilliCores(r.CPU.Milli()), Bytes(r.Memory.Value())
	if g := r.GPU; g != nil {
		r.GPU = &GPURequest{new(g.Units()), new(g.Fraction()), Bytes(g.Memory.Value()), g.Models}
	}
	r.Ports, r.Capabilities = slices.Clone(r.Ports), slices.Clone(r.Capabilities)
	for i, p := range r.Ports {
		r.Ports[i].Protocol = p.Transport()
	}
	for i, c := range r.Capabilities {
		r.Capabilities[i].Count, r.Capabilities[i].MinProvenance = new(c.Units()), cmp.Or(c.MinProvenance, Claimed)
	}
	return r
}
