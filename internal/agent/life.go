package agent

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

// steadyAfter is how long an attempt must run for the next backoff to start from the beginning.
const steadyAfter = time.Minute

// Why a task is unready is reported after explainAfter. Each change costs a Raft write, and so waits for explainEvery.
const explainAfter, explainEvery = 3 * time.Second, 30 * time.Second

// rules is what a spec says about a task's life.
type rules struct {
	Policy       api.RestartPolicy `msgpack:"policy"`
	MaxRetries   *int32            `msgpack:"maxRetries"`
	FirstBackoff api.Duration      `msgpack:"firstBackoff"`
	MaxBackoff   api.Duration      `msgpack:"maxBackoff"`
	Gang         bool              `msgpack:"gang"`
	Exclusive    bool              `msgpack:"exclusive"`
	Timeout      time.Duration     `msgpack:"timeout"`
	Probed       bool              `msgpack:"probed"`
	SocketProbe  bool              `msgpack:"socketProbe"`
	MinReady     time.Duration     `msgpack:"minReady"`
	RestartAfter time.Duration     `msgpack:"restartAfter"`
	StopDelay    time.Duration     `msgpack:"stopDelay"`
	Grace        time.Duration     `msgpack:"grace"`
}

func rulesOf(spec *api.WorkloadSpec) rules {
	r := rules{
		Policy: spec.RestartPolicy(), MaxRetries: spec.Restart.MaxRetries,
		FirstBackoff: spec.Restart.Backoff.First, MaxBackoff: spec.Restart.Backoff.Max,
		Gang: spec.Placement.Gang, Exclusive: spec.Exclusive, Timeout: spec.Timeout.Or(0), MinReady: spec.MinReady(),
		StopDelay: spec.Stop.Delay.Or(0), Grace: spec.Stop.GracePeriod(),
	}
	if probe := spec.Ready; probe != nil {
		r.Probed, r.SocketProbe, r.RestartAfter = true, probe.Socket, probe.RestartAfter.Or(0)
	}
	return r
}

// life is one task's state machine. It does no I/O and reads no clock: events come in as method calls,
// and advance says what to do. The keeper stores it, so that the next agent carries on from the same point.
type life struct {
	Rules rules `msgpack:"rules"`
	// State is the report, less its Generation and Output.
	State api.TaskState `msgpack:"state"`
	// Attempts is the number of the latest attempt, counting those of earlier tasks of the index.
	Attempts uint32 `msgpack:"attempts"`
	// Launched holds from asking the keeper for an attempt until all its processes are gone.
	Launched bool `msgpack:"launched"`
	// Furnished means that the task's directory is as its last attempt left it.
	Furnished bool `msgpack:"furnished"`
	// Streak counts the attempts that have ended since one ran steadily.
	Streak    uint32         `msgpack:"streak"`
	StartedAt uptime.Instant `msgpack:"startedAt"`
	EndedAt   uptime.Instant `msgpack:"endedAt"`
	// Passing is the probe's verdict, which has held since PassingAt.
	Passing   bool           `msgpack:"passing"`
	PassingAt uptime.Instant `msgpack:"passingAt"`
	// Verdict is set while the attempt is being ended for its own fault: timeout, or failed for staying unready.
	Verdict api.Phase `msgpack:"verdict"`
	// Stop is set once berth wants the task ended: with a signal at SignalAt, and SIGKILL StopGrace later.
	Stop      api.StopReason `msgpack:"stop"`
	SignalAt  uptime.Instant `msgpack:"signalAt"`
	StopGrace time.Duration  `msgpack:"stopGrace"`

	probeError  string
	explainedAt uptime.Instant
	// graceSent is that of the last stop that the keeper was sent.
	graceSent *time.Duration
}

func newLife() life { return life{State: api.TaskState{Phase: api.PhasePending}} }

// step is what a task needs now.
type step struct {
	start bool
	stop  *time.Duration // the grace
	wake  uptime.Instant // when to advance again, or 0
}

// due reports whether the instant has come, and otherwise asks to be woken then.
func (s *step) due(at, now uptime.Instant) bool {
	if at > now && (s.wake == 0 || at < s.wake) {
		s.wake = at
	}
	return at <= now
}

// advance applies the passing of time. The probe's deadline counts only while someone is probing.
func (l *life) advance(now uptime.Instant, probing bool) (s step) {
	switch {
	case l.State.Finished:
	case !l.Launched && l.Stop != "":
		l.end(api.PhaseCanceled, &api.Outcome{Error: l.stopText()})
	case !l.Launched:
		backoff := api.Backoff{First: l.Rules.FirstBackoff, Max: l.Rules.MaxBackoff}
		s.start = l.Streak == 0 || s.due(l.EndedAt.Add(backoff.Delay(l.Streak)), now)
	case l.running():
		l.supervise(&s, now, probing)
	}
	return s
}

func (l *life) running() bool { return l.State.Phase == api.PhaseRunning }

func (l *life) supervise(s *step, now uptime.Instant, probing bool) {
	r := &l.Rules
	switch {
	case l.Verdict != "" || l.Stop != "":
	case r.Timeout > 0 && s.due(l.StartedAt.Add(r.Timeout), now):
		l.Verdict = api.PhaseTimeout
	case r.RestartAfter > 0 && probing && !l.Passing && s.due(l.PassingAt.Add(r.RestartAfter), now):
		l.Verdict = api.PhaseFailed
	}
	l.State.Ready = (l.Passing || !r.Probed) && l.Verdict == "" && l.Stop == ""
	l.State.Available = l.State.Ready && (l.State.Available || s.due(l.PassingAt.Add(r.MinReady), now))
	l.explain(s, now, probing)

	grace, signal := r.Grace, l.Verdict != ""
	if l.Stop != "" && s.due(l.SignalAt, now) {
		grace, signal = l.StopGrace, true
	}
	if signal && (l.graceSent == nil || grace < *l.graceSent) {
		l.graceSent, s.stop = &grace, &grace
	}
}

// explain keeps State.Unready up to date.
func (l *life) explain(s *step, now uptime.Instant, probing bool) {
	at := l.PassingAt.Add(explainAfter)
	if l.State.Unready != "" {
		at = l.explainedAt.Add(explainEvery)
	}
	switch cause := api.OutcomeText(l.unreadyCause()); {
	case l.Passing || !l.Rules.Probed:
		l.State.Unready = ""
	case probing && l.Stop == "" && cause != l.State.Unready && s.due(at, now):
		l.State.Unready, l.explainedAt = cause, now
	}
}

func (l *life) unreadyCause() string {
	if l.Rules.SocketProbe {
		return cmp.Or(l.probeError, "it never said that it was")
	}
	return cmp.Or(l.probeError, "its probe has not answered")
}

// countFrom takes in what the leader knows: the attempts of earlier tasks, and the latest of this one.
// An attempt that only the leader knows of was lost with the node's record.
func (l *life) countFrom(prior, heard uint32, now uptime.Instant) {
	l.Attempts = max(l.Attempts, prior)
	if heard > l.Attempts && !l.Launched && !l.State.Finished {
		l.Attempts = heard
		l.exited(&keeper.Exit{At: now, Lost: true}, now)
	}
}

// launch begins the next attempt.
func (l *life) launch() {
	l.Attempts++
	l.Launched, l.Furnished, l.Passing, l.Verdict, l.probeError, l.graceSent = true, true, false, "", "", nil
}

// observe catches up with the keeper's record. If that is of an earlier attempt, the latest was lost with a keeper.
func (l *life) observe(record *keeper.Record, now uptime.Instant) {
	switch {
	case !l.Launched:
	case record.Attempt != l.Attempts:
		l.exited(&keeper.Exit{At: now, Lost: true}, now)
	case record.Exit != nil:
		l.StartedAt = record.StartedAt
		l.exited(record.Exit, now)
	case !l.running():
		l.StartedAt, l.PassingAt = record.StartedAt, record.StartedAt
		l.State = api.TaskState{Phase: api.PhaseRunning, Attempt: l.Attempts, PID: record.PID}
	}
}

// resume follows a gap in supervision, perhaps across a reboot, in which nobody probed and stops may have gone missing.
func (l *life) resume(now uptime.Instant) {
	l.graceSent, l.EndedAt = nil, min(l.EndedAt, now)
	if l.Rules.Probed && !l.Passing {
		l.PassingAt = now
	}
}

// probed takes the probe's verdict: nil if it passes.
func (l *life) probed(failure error, now uptime.Instant) {
	if failure != nil {
		l.probeError = failure.Error()
	}
	if passing := failure == nil; l.Launched && passing != l.Passing {
		l.Passing, l.PassingAt = passing, now
	}
}

// stop asks for the task to end. A later call can only hasten that.
func (l *life) stop(reason api.StopReason, delay, grace time.Duration, now uptime.Instant) {
	if l.Stop == "" {
		l.Stop, l.SignalAt, l.StopGrace = reason, now.Add(delay), grace
	}
	l.SignalAt, l.StopGrace = min(l.SignalAt, now.Add(delay)), min(l.StopGrace, grace)
}

// refuse turns the task down. A task that has run cannot be pending again, so it is canceled, and placed afresh.
func (l *life) refuse(reason, text string) {
	if l.State.Attempt > 0 {
		l.end(api.PhaseCanceled, &api.Outcome{Error: text})
	} else {
		l.end(api.PhasePending, &api.Outcome{Refusal: reason, Error: text})
	}
}

func (l *life) exited(exit *keeper.Exit, now uptime.Instant) {
	phase, outcome := l.judge(exit)
	if !exit.Lost && time.Duration(exit.At-l.StartedAt) >= steadyAfter {
		l.Streak = 0
	}
	l.Streak++
	l.Launched, l.Furnished, l.EndedAt = false, l.Furnished && !exit.Lost, min(exit.At, now)
	l.State = api.TaskState{Phase: phase, Attempt: l.Attempts, Outcome: outcome}

	r := &l.Rules
	wanted := r.Policy == api.RestartAlways || r.Policy == api.RestartOnFailure && phase != api.PhaseSucceeded
	retry := wanted && !exit.Fatal && (r.MaxRetries == nil || int64(l.Attempts) <= int64(*r.MaxRetries))
	switch {
	case l.Stop != "" && (exit.Stopped && l.Verdict == "" || exit.Lost):
		l.end(api.PhaseCanceled, &api.Outcome{ExitCode: outcome.ExitCode, Error: l.stopText()})
	case exit.Lapsed, exit.Lost && (!retry || r.Gang): // no fault of the task's
		l.end(api.PhaseCanceled, outcome)
	case retry && r.Gang:
		outcome.Retry = true
		l.end(api.PhaseCanceled, outcome)
	case retry:
	case exit.Fatal || phase == api.PhaseSucceeded:
		l.end(phase, outcome)
	default:
		l.end(api.PhaseExhausted, outcome)
	}
}

// judge describes an attempt that has ended, whatever may follow it.
func (l *life) judge(exit *keeper.Exit) (api.Phase, *api.Outcome) {
	phase, outcome := api.PhaseFailed, &api.Outcome{ExitCode: new(exit.Code)}
	switch {
	case exit.Lost:
		outcome.ExitCode, outcome.Error = nil, "lost when the node or its keeper stopped"
	case exit.Lapsed:
		outcome.ExitCode, outcome.Error = nil, "killed because its lease lapsed: no leader renewed it in time"
	case exit.StartError != "":
		outcome.ExitCode, outcome.Error = nil, api.OutcomeText(exit.StartError)
	case exit.Stopped && l.Verdict == api.PhaseTimeout:
		phase, outcome.Error = api.PhaseTimeout, fmt.Sprint("timeout: still running after ", l.Rules.Timeout)
	case exit.Stopped && l.Verdict == api.PhaseFailed:
		outcome.Error = api.OutcomeText(fmt.Sprintf("not ready for %v: %s", l.Rules.RestartAfter, l.unreadyCause()))
	case exit.OutOfMemory:
		outcome.Error = "out of memory: killed by the kernel (OOM)"
	case exit.Signal != 0:
		outcome.Error = "killed by " + cmp.Or(unix.SignalName(exit.Signal), exit.Signal.String())
	case exit.Code != 0:
		outcome.Error = fmt.Sprint("exited with code ", exit.Code)
	default:
		phase = api.PhaseSucceeded
	}
	return phase, outcome
}

func (l *life) end(phase api.Phase, outcome *api.Outcome) {
	outcome.Error = api.OutcomeText(outcome.Error)
	l.State = api.TaskState{Phase: phase, Attempt: l.State.Attempt, Finished: true, Outcome: outcome}
}

func (l *life) stopText() string { return "stopped by berth: " + string(l.Stop) }

// failed reports whether the state describes a failure that the attempt's output may explain.
func (l *life) failed() bool {
	o, phase := l.State.Outcome, l.State.Phase
	return o != nil && o.ExitCode != nil && o.Error != "" && (phase != api.PhaseCanceled || o.Retry)
}
