package api

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestDecodingATaskStatusChecksItsInvariants(t *testing.T) {
	condition := func(kind, status, generation string) string {
		return `{"type":"` + kind + `","status":"` + status + `","observedGeneration":` + generation + `,"reason":"R","message":"","lastTransitionTime":"2027-01-01T00:00:00Z"}`
	}
	accepted := condition("Reconciled", "True", "1")
	for _, c := range []struct{ fields, conditions, want string }{
		{`"phase":"running","attempt":1`, accepted + "," + condition("Custom", "False", "1"), ""},
		{`"phase":"pending"`, condition("Reconciled", "Unknown", "2"), ""},
		{`"phase":"failed","error":"no attempt began"`, accepted, ""},
		{`"phase":"pending"`, "", "must have a Reconciled"},
		{`"phase":"pending"`, accepted + "," + accepted, "Duplicate"},
		{`"phase":"pending"`, condition("Reconciled", "Unknown", "0"), "at least 1"},
		{`"phase":"pending"`, condition("Reconciled", "True", "2"), "must equal"},
		{`"phase":"running","attempt":1`, condition("Reconciled", "Unknown", "1"), "must be pending"},
		{`"phase":"failed"`, condition("Reconciled", "False", "1"), "must be pending"},
		{`"phase":"pending","attempt":1`, accepted, "status.attempt"},
		{`"phase":"running"`, accepted, "status.attempt"},
		{`"phase":"pending","exitCode":0`, accepted, "status.exitCode"},
		{`"phase":"running","attempt":1,"error":"x"`, accepted, "status.exitCode"},
		{`"phase":"Running","attempt":1`, accepted, "status.phase"},
		{`"phase":"pending","surprise":1`, accepted, "surprise"},
		{`"phase":"pending"`, strings.Replace(accepted, "{", `{"surprise":1,`, 1), "surprise"},
	} {
		text := `{"observedGeneration":1,` + c.fields + `,"conditions":[` + c.conditions + `]}`
		err := json.Unmarshal([]byte(text), new(TaskStatus))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", text, err, c.want)
		}
	}
}

func TestEveryValidReportGivesAValidStatus(t *testing.T) {
	valid := 0
	for _, phase := range phases {
		for _, outcome := range []*Outcome{nil, {ExitCode: new(int32(1)), Error: "x"}, {Refusal: "PortTaken", Error: "x"}, {Refusal: "not a reason"}} {
			for bits := range uint32(32) {
				state := TaskState{Generation: bits & 1, Attempt: bits >> 1 & 1, Phase: phase, Ready: bits&4 != 0, Available: bits&8 != 0, Finished: bits&16 != 0, Outcome: outcome}
				if state.Validate() != nil {
					continue
				}
				valid++
				status := state.Status(2, time.Unix(1, 0), time.Unix(2, 0))
				if errs := status.Validate(statusPath); len(errs) > 0 {
					t.Errorf("%+v: %v", state, errs)
				}
			}
		}
	}
	if valid == 0 {
		t.Error("no report is valid")
	}
}

func TestTaskNames(t *testing.T) {
	if workload, id, ok := ParseTaskName(TaskName("my-app-2", 7, 123456)); !ok || workload != "my-app-2" || id != 123456 {
		t.Errorf("got %q, %d, %v", workload, id, ok)
	}
	for _, name := range []string{"", "web", "web-1", "web-01-a", "web-1-A"} {
		if _, _, ok := ParseTaskName(name); ok {
			t.Errorf("%q is taken for a task's name", name)
		}
	}
}
