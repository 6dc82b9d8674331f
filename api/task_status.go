package api

import (
	"encoding/json/v2"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Phase describes a task's latest attempt. Succeeded, failed and timeout may be
// followed by running; finishedAt marks the true end.
type Phase string

// The phases of a task.
const (
	PhasePending   Phase = "pending"
	PhaseRunning   Phase = "running"
	PhaseSucceeded Phase = "succeeded"
	PhaseFailed    Phase = "failed" // fatal, if the task has finished
	PhaseTimeout   Phase = "timeout"
	PhaseCanceled  Phase = "canceled"  // stopped by berth; the index is placed again
	PhaseExhausted Phase = "exhausted" // failed, with no retry left
)

var phases = []Phase{PhasePending, PhaseRunning, PhaseSucceeded, PhaseFailed, PhaseTimeout, PhaseCanceled, PhaseExhausted}

// The conditions of a Task, beside ConditionReady.
const (
	// ConditionReconciled is unknown until the node answers, and false if it refuses the task.
	ConditionReconciled = "Reconciled"
	// ConditionAvailable is true while a task is ready and has been for minReady.
	ConditionAvailable = "Available"
)

// TaskStatus is what the node last reported.
type TaskStatus struct {
	// ObservedGeneration is the task's generation that the node has acted on.
	ObservedGeneration int64 `json:"observedGeneration"`
	// Phase describes the latest attempt.
	Phase Phase `json:"phase"`
	// Attempt counts from 1, and is 0 before the first.
	Attempt uint32 `json:"attempt"`
	// PID is that of the running process.
	PID int32 `json:"pid,omitempty"`
	// ExitCode is that of the attempt that ended: 128 plus the number, for a signal.
	ExitCode *int32 `json:"exitCode,omitempty"`
	// Error says why the attempt ended.
	Error string `json:"error,omitempty"`
	// Output is the last lines that a failed attempt wrote.
	Output string `json:"output,omitempty"`
	// Conditions are Reconciled, Ready and Available.
	Conditions []metav1.Condition `json:"conditions"`
	// FinishedAt is set once no further attempt will follow.
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
}

// UnmarshalJSON refuses a status that breaks an invariant or has an unknown field.
func (s *TaskStatus) UnmarshalJSON(data []byte) error {
	type fields TaskStatus
	var decoded fields
	if err := json.Unmarshal(data, &decoded, json.RejectUnknownMembers(true)); err != nil {
		return err
	}
	*s = TaskStatus(decoded)
	return s.Validate(field.NewPath("status")).ToAggregate()
}

// Validate checks the invariants between phase, attempt, generations and conditions.
func (s *TaskStatus) Validate(path *field.Path) field.ErrorList {
	conditions := path.Child("conditions")
	errs := metavalidation.ValidateConditions(s.Conditions, conditions)
	errs = append(errs, validateAttempt(s.Phase, s.Attempt, s.ExitCode != nil || s.Error != "", path)...)

	reconciled := meta.FindStatusCondition(s.Conditions, ConditionReconciled)
	if reconciled == nil {
		return append(errs, field.Required(conditions, "must have a Reconciled condition"))
	}
	generation := reconciled.ObservedGeneration
	at := conditions.Key(ConditionReconciled).Child("observedGeneration")
	switch {
	case generation < 1:
		errs = append(errs, field.Invalid(at, generation, "must be at least 1"))
	case generation < s.ObservedGeneration:
		errs = append(errs, field.Invalid(at, generation, "must not be behind status.observedGeneration"))
	case generation != s.ObservedGeneration && reconciled.Status != metav1.ConditionUnknown:
		errs = append(errs, field.Invalid(at, generation, "must equal status.observedGeneration once the node has answered"))
	}
	if s.Phase != PhasePending && reconciled.Status != metav1.ConditionTrue {
		errs = append(errs, field.Invalid(path.Child("phase"), s.Phase, "must be pending unless Reconciled is True"))
	}
	return errs
}

func validateAttempt(phase Phase, attempt uint32, hasOutcome bool, path *field.Path) (errs field.ErrorList) {
	switch {
	case !slices.Contains(phases, phase):
		errs = append(errs, field.NotSupported(path.Child("phase"), phase, phases))
	case phase == PhasePending && attempt != 0:
		errs = append(errs, field.Invalid(path.Child("attempt"), attempt, "must be 0 while pending"))
	case phase == PhaseRunning && attempt == 0:
		errs = append(errs, field.Invalid(path.Child("attempt"), attempt, "must be at least 1 while running"))
	}
	if hasOutcome && (phase == PhasePending || phase == PhaseRunning) {
		errs = append(errs, field.Forbidden(path.Child("exitCode"), "an exit code or error needs an attempt that has ended"))
	}
	return errs
}
