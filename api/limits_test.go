package api

import (
	"fmt"
	"strings"
	"testing"
)

// Each case makes an object of a given size, which must be valid at the limit and not past it.
func TestLimitsOnObjects(t *testing.T) {
	text := func(size int) string { return strings.Repeat("x", size) }
	many := func(count int, form string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(form, i)
		}
		return strings.Join(items, ",")
	}
	number := func(n int) string { return fmt.Sprint(n) }
	each := func(form string) func(int) string { return func(n int) string { return many(n, form) } }
	for _, test := range []struct {
		kind  Kind
		form  string
		fill  func(int) string
		limit int
	}{
		{KindWorkload, "metadata: {name: %s}", text, MaxWorkloadName},
		{KindWorkload, "metadata: {labels: {%s}}", each("a%d: b"), MaxEntries},
		{KindWorkload, "metadata: {finalizers: [%s]}", each("a/b%d"), MaxEntries},
		{KindWorkload, "metadata: {ownerReferences: [%s]}", each("{apiVersion: a/v1, kind: A, name: a, uid: u%d}"), MaxEntries},
		{KindWorkload, "spec: {replicas: %s}", number, MaxReplicas},
		{KindWorkload, "spec: {replicas: %s, placement: {gang: true}}", number, MaxGangReplicas},
		{KindWorkload, "spec: {command: [%s]}", each("a%d"), MaxArguments},
		{KindWorkload, "spec: {command: [a, %s]}", text, MaxArgumentBytes},
		{KindWorkload, "spec: {files: {a: %s}}", text, MaxDataBytes - len("a")},
		{KindWorkload, "spec: {secrets: [%s]}", each("a%d"), MaxEntries},
		{KindWorkload, "spec: {workingDir: /%s}", text, MaxTextBytes - len("/")},
		{KindWorkload, "spec: {resources: {capabilities: [{name: %s}]}}", text, MaxNameBytes},
		{KindWorkload, "spec: {resources: {capabilities: [{name: a, count: %s}]}}", number, MaxUnits},
		{KindWorkload, "spec: {resources: {gpu: {count: %s}}}", number, MaxEntries},
		{KindWorkload, "spec: {resources: {capacity: %s}}", number, MaxCapacity},
		{KindWorkload, "spec: {resources: {memory: %sTi}}", number, MaxQuantity >> 40},
		{KindWorkload, "spec: {timeout: %sh}", number, int(MaxDuration.Hours())},
		{KindCommit, "spec: {workloads: [%s]}", each("{name: a%d, spec: {command: [a]}}"), MaxCommitWorkloads},
	} {
		at, past := check(t, test.kind, fmt.Sprintf(test.form, test.fill(test.limit))), check(t, test.kind, fmt.Sprintf(test.form, test.fill(test.limit+1)))
		if len(at) > 0 || len(past) != 1 {
			t.Errorf("%s: at %d it gives %.200v, and past that %.200v", test.form, test.limit, at, past)
		}
	}
}

// BenchmarkDeepFiles validates as many of the deepest paths as a workload may have.
func BenchmarkDeepFiles(b *testing.B) {
	w := &Workload{Name: "it", Namespace: DefaultNamespace, Spec: WorkloadSpec{Command: []string{"app"}, Files: map[string]string{}}}
	for i := range MaxDataBytes / MaxTextBytes {
		w.Spec.Files[fmt.Sprint(strings.Repeat("a/", MaxTextBytes/2-2), i)] = ""
	}
	for b.Loop() {
		if errs := Validate(w); len(errs) > 0 {
			b.Fatal(errs)
		}
	}
}

func FuzzParseTaskName(f *testing.F) {
	f.Add("web-1-2-zz")
	f.Fuzz(func(t *testing.T, name string) {
		if workload, _, ok := ParseTaskName(name); ok && !strings.HasPrefix(name, workload+"-") {
			t.Errorf("%q is taken for a task of %q", name, workload)
		}
	})
}
