package api

// UnknownLabel is on a Task that a node was running, and that a restored state did not know.
const UnknownLabel = Group + "/unknown"

// EpochBits is the width of a revision below its epoch. No cluster counts through that many in a second, so the
// Unix time is an epoch above every earlier revision; and tokens stay below 2^53, exact in any JSON reader.
const EpochBits = 21

// EpochStart is the revision at which an epoch begins.
func EpochStart(epoch uint64) uint64 { return epoch << EpochBits }

// Remnant is the part of a spec that still counts for a task whose workload is forgotten: its room, what can
// stop it, and how. It has nothing that could hold a password, and nothing to start the task again with.
func (s *WorkloadSpec) Remnant() *WorkloadSpec {
	remnant := &WorkloadSpec{
		Command: []string{"unknown"}, Resources: s.Resources, Timeout: s.Timeout, Stop: s.Stop, Restart: Restart{Policy: RestartNever},
		Placement: Placement{MinTrust: s.MinTrust(), Labels: s.Placement.Labels, Excludes: s.Placement.Excludes},
	}
	if s.Mode == ModeBatch {
		remnant.Mode = ModeBatch
	}
	if s.Artifact != nil {
		remnant.Artifact = new(*s.Artifact)
		remnant.Artifact.URL = "https://unknown.invalid/"
	}
	return remnant
}
