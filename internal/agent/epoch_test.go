package agent

import (
	"strings"
	"testing"

	"berth.dev/berth/api"
)

func TestARestoredStateAdoptsWhatRunsAndRerunsNothingUnderAnOldToken(t *testing.T) {
	kept, single := job{id: 1, spec: shell("exec sleep 600", "env: {PASSWORD: hunter2}", "resources: {capacity: 2}")}, job{id: 2, spec: shell("exec sleep 600", "exclusive: true")}
	n := startNode(t)
	later := message(false, kept, single)
	later.Tasks[0].Generation = 5
	n.Assign(later)
	pid := n.await(1, running).PID
	if all := n.Running(); len(all) != 1 || !strings.Contains(string(all[0].Spec), `"capacity":2`) || strings.Contains(string(all[0].Spec), "hunter2") {
		t.Fatalf("it tells of %+v", all)
	}

	restored := message(true, kept, job{id: 3, spec: shell("echo ran")})
	restored.Tasks[0].Inherited, restored.Tasks[1].Inherited, restored.Tasks[1].Attempt = true, true, 1
	n.Assign(restored)
	expect(t, "the process", n.await(1, func(s api.TaskState) bool { return s.Generation == restored.Tasks[0].Generation }).PID, pid)
	expect(t, "the phase of a task that had ended", n.await(3, finished).Phase, api.PhaseCanceled)
}

func FuzzExpand(f *testing.F) {
	f.Add("a $(A) $$(A) $(B $(")
	f.Fuzz(func(t *testing.T, text string) {
		env := map[string]string{"A": "$(A)"}
		if got := expand(strings.ReplaceAll(text, "$", "$$"), env); got != text || len(expand(text, env)) > len(text) {
			t.Errorf("%q, escaped, expands to %q; and as it is, to %q", text, got, expand(text, env))
		}
	})
}
