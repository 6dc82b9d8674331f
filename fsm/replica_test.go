package fsm

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

var writeFixtures = flag.Bool("write-fixtures", false, "write the stored-format fixtures of the current FormatVersion")

// scramble applies random commands of every kind, valid or not.
func scramble(c *cluster, rng *rand.Rand, steps int) {
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	name := func() string { return pick("a", "a-b", "c") }
	node := func() string { return pick("n1", "n2", "n3") }
	randomWorkload := func(name string) *api.Workload {
		w := workload(name, spec(rng.Int32N(3), pick("x", "y")))
		w.Spec.Mode = api.Mode(pick("Service", "Service", "Batch"))
		w.Spec.Placement = api.Placement{Sticky: rng.IntN(3) == 0, Labels: []string{pick("red", "blue")}}
		if w.Spec.Exclusive = rng.IntN(5) == 0; w.Spec.Mode == api.ModeService && rng.IntN(2) == 0 {
			w.Spec.Update.Strategy = api.Cutover
		}
		if rng.IntN(8) == 0 {
			w.Finalizers = []string{"example.com/hold"}
		}
		return w
	}
	states := []api.TaskState{running, running, canceled, quiesced,
		{Phase: api.PhaseSucceeded, Attempt: 1, Finished: true, Outcome: &api.Outcome{ExitCode: new(int32(0))}},
		{Phase: api.PhasePending, Finished: true, Outcome: &api.Outcome{Refusal: "PortTaken", Error: "port 80"}},
	}
	operations := []func(){
		func() { c.put(randomWorkload(name())) },
		func() { c.start(name(), node(), node()) },
		func() { c.start(name(), node()) },
		func() { c.report(states[rng.IntN(len(states))], c.tasks(name())...) },
		func() { c.setLiveness(node(), api.Liveness(pick("alive", "alive", "dead"))) },
		func() { c.addNode(node()) },
		func() {
			commit := commitOf(fmt.Sprint("c", rng.IntN(30)), randomWorkload("a"), randomWorkload(pick("a-b", "c")))
			commit.Spec.Prune = rng.IntN(4) == 0
			c.put(commit)
		},
		func() {
			for range 3 {
				if commit := c.View().NextCommit("default"); commit != nil {
					c.decide(commit.Meta.Name, pick("", "", api.AbortUnplaceable))
				}
			}
		},
		func() {
			for _, t := range c.tasks(name()) {
				c.run(&Command{Checkpoints: []CheckpointCall{{Node: t.Node, Task: t.ID, Put: true, Data: []byte(t.Name())}}})
			}
		},
		func() {
			if tasks := c.tasks(name()); len(tasks) > 0 {
				c.plan(tasks[0].Template.Workload, WorkloadPlan{Stops: []Stop{{Task: tasks[0].ID, Reason: api.StopUpdated}}, Forget: []uint64{tasks[0].ID}, Verdict: &Verdict{Waiting: "x", WaitingReason: "X"}})
			}
		},
		func() {
			policy := metav1.DeletionPropagation(pick("Background", "Foreground", "Orphan"))
			c.run(&Command{Delete: &Delete{Kind: api.KindWorkload, Namespace: "default", Name: name(), Propagation: policy}})
		},
		func() {
			switch rng.IntN(8) {
			case 0:
				c.run(&Command{Delete: &Delete{Kind: api.KindNode, Name: node()}})
			case 1:
				c.put(&api.Revocation{Name: "r", Spec: api.RevocationSpec{Type: api.RevokeNode, Value: "n3"}})
			case 2:
				c.put(&api.Node{Name: "n2", Spec: api.NodeSpec{Unschedulable: rng.IntN(2) == 0, Drain: &api.Drain{ID: pick("1", "2")}}})
			case 3:
				c.run(&Command{Delete: &Delete{Kind: api.KindNamespace, Name: "team"}})
			case 4:
				c.run(&Command{Unbind: &Unbind{Namespace: "default", Workload: name()}})
			default:
				c.put(&api.Namespace{Name: "team"})
				c.put(&api.Secret{Namespace: "team", Name: "s"})
				w := randomWorkload("a")
				w.Namespace = "team"
				c.put(w)
			}
		},
	}
	for range steps {
		operations[rng.IntN(len(operations))]()
		checkInvariants(c.t, c.View())
	}
}

func checkInvariants(t *testing.T, v *View) {
	t.Helper()
	requireBindingsIndexed(t, v)
	requireTasksIndexed(t, v)
	for w := range All[*Workload](v, "") {
		fresh := w.copyWith(w.Base)
		if v.draft().recount(fresh); fresh.Counts != w.Counts {
			t.Fatalf("%s counts %+v, and afresh %+v", w.key, w.Counts, fresh.Counts)
		}
	}
	for n := range All[*Node](v, "") {
		if live := v.LiveOn(n.key); live > 2 {
			t.Fatalf("%s has %d one-core tasks on two cores", n.key, live)
		}
	}
	for task := range v.Tasks() {
		if errs := task.Object().(*api.Task).Status.Validate(field.NewPath("status")); len(errs) > 0 {
			t.Fatal(errs)
		}
	}
	for namespace := range All[*Namespace](v, "") {
		if audit := v.Audit(namespace.key); audit.Fault != "" {
			t.Fatal(audit.Fault)
		}
	}
}

// dump is everything that a client can read.
func dump(t *testing.T, v *View) string {
	t.Helper()
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	for _, resource := range api.Resources {
		for record := range v.List(resource.Kind, "", "") {
			if err := encoder.Encode(record.Object()); err != nil {
				t.Fatal(err)
			}
		}
	}
	for c := range v.checkpoints.values("") {
		fmt.Fprintf(&out, "%s %d %q\n", c.Key, c.Owner, c.Data)
	}
	fmt.Fprintln(&out, string(toJSON(new(v.History("default")))), v.Revision(), v.Index(), string(toJSON(new(v.Summary()))))
	return out.String()
}

func restored(t *testing.T, data []byte) *FSM {
	t.Helper()
	f := New()
	if err := f.Restore(bytes.NewReader(data)); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestReplicasAgreeWhateverTheBatchesAndSnapshots(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		c := newCluster(t, "n1", "n2", "n3")
		scramble(c, rng, 150)
		replica := New()
		for log := c.log; len(log) > 0; {
			size := 1 + rng.IntN(min(len(log), 20))
			replica.Apply(log[:size])
			if log = log[size:]; rng.IntN(3) == 0 {
				replica = restored(t, snapshot(t, replica.View()))
			}
		}
		if diff := cmp.Diff(dump(t, c.View()), dump(t, replica.View())); diff != "" {
			t.Fatalf("seed %d: the replica differs:\n%s", seed, diff)
		}
	}
}

func TestListResumesAfterAnyCursor(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	for _, name := range []string{"a", "a-b"} {
		c.put(workload(name, spec(2, "x")))
		c.start(name, "n1", "n2")
	}
	for _, kind := range []api.Kind{api.KindTask, api.KindWorkload} {
		all := slices.Collect(c.View().List(kind, "default", ""))
		if len(all) < 2 {
			t.Fatalf("%d of kind %s", len(all), kind)
		}
		for i, record := range all {
			header := record.Header()
			if rest := slices.Collect(c.View().List(kind, "default", header.Cursor)); !slices.Equal(rest, all[i+1:]) {
				t.Errorf("%d follow %s, want %d", len(rest), header.Name, len(all)-i-1)
			}
			if c.View().Get(kind, "default", header.Name) != record {
				t.Errorf("%s is listed but not found", header.Name)
			}
		}
	}
}

func TestADamagedSnapshotChangesNothing(t *testing.T) {
	c := newCluster(t, "n1")
	c.put(workload("web", spec(1, "a")))
	data, before := snapshot(t, c.View()), c.View()
	for size := range len(data) {
		if c.Restore(bytes.NewReader(data[:size])) == nil || c.View() != before {
			t.Fatalf("the first %d of %d bytes were taken for a snapshot", size, len(data))
		}
	}
}

// The fixtures were written by the release that introduced each format. They must open for ever.
func TestStoredFormatsOpen(t *testing.T) {
	path := func(format int, part string) string { return fmt.Sprintf("testdata/format%d.%s", format, part) }
	if *writeFixtures {
		c := newCluster(t, "n1", "n2", "n3")
		scramble(c, rand.New(rand.NewPCG(7, 0)), 90)
		files := map[string][]byte{"snapshot": snapshot(t, c.View()), "log": toJSON(&c.log), "objects": []byte(dump(t, c.View()))}
		for part, data := range files {
			if err := os.WriteFile(path(FormatVersion, part), data, 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	for format := 1; format <= FormatVersion; format++ {
		read := func(part string) []byte {
			data, err := os.ReadFile(path(format, part))
			if err != nil {
				t.Fatal(err)
			}
			return data
		}
		var log []Entry
		if err := json.Unmarshal(read("log"), &log); err != nil {
			t.Fatal(err)
		}
		replayed := New()
		replayed.Apply(log)
		for source, f := range map[string]*FSM{"log": replayed, "snapshot": restored(t, read("snapshot"))} {
			if diff := cmp.Diff(string(read("objects")), dump(t, f.View())); diff != "" {
				t.Errorf("format %d, from the %s:\n%s", format, source, diff)
			}
		}
	}
}
