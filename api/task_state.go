package api

import (
	"errors"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// MaxOutcomeText bounds each text of an Outcome, in bytes.
const MaxOutcomeText = 1024

// OutcomeText makes text fit an Outcome or a refusal, keeping its start.
func OutcomeText(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	return strings.ToValidUTF8(text[:min(len(text), MaxOutcomeText)], "")
}

// TaskState is a TaskStatus in the compact form that nodes report and servers store.
// No field is omitempty, which would have the encoder allocate for each task.
type TaskState struct {
	// Generation is the task's generation that the node has acted on; 0 before its first report.
	Generation uint32 `msgpack:"g"`
	Attempt    uint32 `msgpack:"a"`
	Phase      Phase  `msgpack:"p"`
	PID        int32  `msgpack:"i"`
	Ready      bool   `msgpack:"r"` // implies running
	Available  bool   `msgpack:"v"` // implies Ready
	// Unready says why a running task has been failing its probe for a while.
	Unready string `msgpack:"u"`
	// Quiesced answers IntakeQuiesce: no process takes in work, and Raft has the last checkpoint that any will put.
	Quiesced bool `msgpack:"q"`
	// Finished means that every process is gone and no attempt will follow.
	Finished bool `msgpack:"f"`
	// Outcome is set when an attempt has ended, or the node refuses the task.
	Outcome *Outcome `msgpack:"o"`
}

// Outcome says how an attempt ended, or why none began.
type Outcome struct {
	ExitCode *int32 `msgpack:"c"`
	Error    string `msgpack:"e"`
	Output   string `msgpack:"o"`
	// Refusal is a CamelCase reason. The task is then pending and finished, and Error has the details.
	Refusal string `msgpack:"r"`
	// Retry is set on a gang member, canceled and finished, whose restart policy asks for another attempt.
	Retry bool `msgpack:"t"`
}

// Refused reports whether the node turned the task down.
func (s *TaskState) Refused() bool { return s.Outcome != nil && s.Outcome.Refusal != "" }

// Equal compares by value.
func (s TaskState) Equal(t TaskState) bool {
	a, b := valueOr(s.Outcome, Outcome{}), valueOr(t.Outcome, Outcome{})
	sameCode := (a.ExitCode == nil) == (b.ExitCode == nil) && valueOr(a.ExitCode, 0) == valueOr(b.ExitCode, 0)
	s.Outcome, t.Outcome, a.ExitCode, b.ExitCode = nil, nil, nil, nil
	return s == t && a == b && sameCode
}

var (
	statusPath  = field.NewPath("status")
	refusalForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)
)

// Validate checks a node's report. A report that passes gives a TaskStatus that does too.
func (s *TaskState) Validate() error {
	if errs := validateAttempt(s.Phase, s.Attempt, s.Outcome != nil && !s.Refused(), statusPath); len(errs) > 0 {
		return errs.ToAggregate()
	}
	switch o := s.Outcome; {
	case s.Generation == 0:
		return errors.New("a report must name the generation that it answers")
	case s.Ready && s.Phase != PhaseRunning, s.Available && !s.Ready:
		return errors.New("only a running task can be ready, and only a ready one available")
	case s.Unready != "" && (s.Ready || s.Phase != PhaseRunning || len(s.Unready) > MaxOutcomeText):
		return errors.New("only a running task that is not ready can say why, and briefly")
	case s.Finished && (s.Phase == PhaseRunning || s.Phase == PhasePending && !s.Refused()):
		return errors.New("a finished task must have ended or been refused")
	case !s.Finished && (s.Phase == PhaseCanceled || s.Phase == PhaseExhausted):
		return errors.New("a canceled or exhausted task must be finished")
	case o == nil:
		return nil
	case s.Refused() && (s.Phase != PhasePending || !s.Finished || o.ExitCode != nil || !refusalForm.MatchString(o.Refusal)):
		return errors.New("a refusal must be pending and finished, with a CamelCase reason and no exit code")
	case max(len(o.Error), len(o.Output)) > MaxOutcomeText:
		return errors.New("the error or output of a report is too long")
	}
	return nil
}

// Status gives the Kubernetes form of a task of this generation, which was created and last changed at these times.
func (s *TaskState) Status(generation uint32, created, changed time.Time) TaskStatus {
	observed := int64(s.Generation)
	reconciled := Condition(ConditionReconciled, true, "Accepted", "", created)
	status := TaskStatus{ObservedGeneration: observed, Phase: s.Phase, Attempt: s.Attempt, PID: s.PID}
	switch {
	case s.Generation == 0:
		observed = int64(generation)
		reconciled.Status, reconciled.Reason = metav1.ConditionUnknown, "Assigned"
	case s.Refused():
		reconciled = Condition(ConditionReconciled, false, s.Outcome.Refusal, s.Outcome.Error, changed)
	case s.Outcome != nil:
		status.ExitCode, status.Error, status.Output = s.Outcome.ExitCode, s.Outcome.Error, s.Outcome.Output
	}
	flag := func(kind string, holds bool) metav1.Condition {
		if holds {
			return Condition(kind, true, kind, "", changed)
		}
		return Condition(kind, false, "Not"+kind, "", changed)
	}
	ready := flag(ConditionReady, s.Ready)
	ready.Message = s.Unready
	status.Conditions = []metav1.Condition{reconciled, ready, flag(ConditionAvailable, s.Available)}
	for i := range status.Conditions {
		status.Conditions[i].ObservedGeneration = observed
	}
	if s.Finished {
		status.FinishedAt = new(metav1.NewTime(changed))
	}
	return status
}

// Condition builds a condition that is true or false since the given time.
func Condition(kind string, holds bool, reason, message string, since time.Time) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(since)}
}
