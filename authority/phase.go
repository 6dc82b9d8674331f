package authority

import (
	"slices"

	"berth.dev/berth/api"
)

// Aborted can be entered only before Committed: after it there is only forward.
var successors = map[api.CommitPhase][]api.CommitPhase{
	"":                    {api.CommitPending},
	api.CommitPending:     {api.CommitPlanned, api.CommitAborted},
	api.CommitPlanned:     {api.CommitPreparing, api.CommitAborted},
	api.CommitPreparing:   {api.CommitQuiescing, api.CommitAborted},
	api.CommitQuiescing:   {api.CommitCutPrepared, api.CommitAborted},
	api.CommitCutPrepared: {api.CommitCommitted, api.CommitAborted},
	api.CommitCommitted:   {api.CommitActivating},
	api.CommitActivating:  {api.CommitActive, api.CommitSuperseded},
}

// Step is a Commit's entry into a phase, at a time in Unix nanoseconds.
type Step struct {
	Phase api.CommitPhase `msgpack:"phase"`
	Time  int64           `msgpack:"time"`
}

// Timeline is the phases that a Commit has entered.
type Timeline []Step

// Phase is the current phase.
func (t Timeline) Phase() api.CommitPhase {
	if len(t) == 0 {
		return ""
	}
	return t[len(t)-1].Phase
}

// Enter returns the timeline with one more phase, or unchanged and false if that phase cannot follow.
func (t Timeline) Enter(phase api.CommitPhase, now int64) (Timeline, bool) {
	if !slices.Contains(successors[t.Phase()], phase) {
		return t, false
	}
	return append(slices.Clip(t), Step{phase, now}), true
}

// Abortable reports whether the Commit has yet to change anything.
func (t Timeline) Abortable() bool { return slices.Contains(successors[t.Phase()], api.CommitAborted) }

// Committed reports whether the Commit has made its append.
func (t Timeline) Committed() bool {
	return slices.ContainsFunc(t, func(s Step) bool { return s.Phase == api.CommitCommitted })
}

// lawful reports whether each phase could follow the one before.
func (t Timeline) lawful() bool {
	for i, step := range t {
		if _, ok := t[:i].Enter(step.Phase, step.Time); !ok {
			return false
		}
	}
	return true
}
