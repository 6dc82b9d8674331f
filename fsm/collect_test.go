package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

// In these tests the first letter of a name is its kind.
var kindByLetter = map[byte]api.Kind{'w': api.KindWorkload, 's': api.KindSecret, 'n': api.KindNamespace, 'r': api.KindRevocation}

func (c *cluster) named(name string) (kind api.Kind, namespace string, record Record) {
	if kind = kindByLetter[name[0]]; kind.Resource().Namespaced {
		namespace = api.DefaultNamespace
	}
	return kind, namespace, c.View().Get(kind, namespace, name)
}

// own puts an object with these owners. An owner that ends in "!" is blocked by it, and one with a "/" is a finalizer.
func (c *cluster) own(name string, owners ...string) {
	kind, namespace, _ := c.named(name)
	obj := kind.Resource().New()
	switch obj := obj.(type) {
	case *api.Workload:
		obj.Spec = spec(1, "x")
	case *api.Revocation:
		obj.Spec = api.RevocationSpec{Type: api.RevokePackage, Value: name}
	}
	meta := obj.GetObjectMeta().(*metav1.ObjectMeta)
	meta.Namespace, meta.Name = namespace, name
	for _, owner := range owners {
		if strings.Contains(owner, "/") || owner == metav1.FinalizerOrphanDependents || owner == metav1.FinalizerDeleteDependents {
			meta.Finalizers = append(meta.Finalizers, owner)
			continue
		}
		owner, blocks := strings.CutSuffix(owner, "!")
		kind, _, record := c.named(owner)
		ref := metav1.OwnerReference{APIVersion: kind.Resource().TypeMeta().APIVersion, Kind: string(kind), Name: owner, UID: "gone", BlockOwnerDeletion: &blocks}
		if record != nil {
			ref.UID = record.Object().GetUID()
		}
		meta.OwnerReferences = append(meta.OwnerReferences, ref)
	}
	c.put(obj)
}

func (c *cluster) remove(name string, policy metav1.DeletionPropagation) {
	kind, namespace, _ := c.named(name)
	c.run(&Command{Delete: &Delete{Kind: kind, Namespace: namespace, Name: name, Propagation: policy}})
}

// family lists the objects, each with a "*" if it is being deleted, and its owners.
func (c *cluster) family() string {
	var all []string
	for _, kind := range kindByLetter {
		for record := range c.View().List(kind, "", "") {
			obj := record.Object()
			text := obj.GetName()
			if obj.GetDeletionTimestamp() != nil {
				text += "*"
			}
			for _, ref := range obj.GetOwnerReferences() {
				text += "<" + ref.Name
			}
			if text != api.DefaultNamespace {
				all = append(all, text)
			}
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// The steps are "NAME OWNER...", "delete NAME [POLICY]", and "= FAMILY".
func TestDeletionPropagatesAsInKubernetes(t *testing.T) {
	for name, story := range map[string]string{
		"background goes down a chain":         "w1; w2 w1; s1 w2; s2; delete w1; = s2",
		"background does not wait":             "w1; s1 w1! a/hold; delete w1; = s1*<w1",
		"a finalizer holds the dependents too": "w1 a/hold; s1 w1; delete w1; = s1<w1 w1*; w1; = ",
		"orphan":                               "w1; w2; s1 w1 w2; s2 w1!; delete w1 Orphan; = s1<w2 s2 w2",
		"foreground waits for what blocks":     "s1; w1 s1! a/hold; s2 s1 a/hold; delete s1 Foreground; = s1* s2*<s1 w1*<s1; w1 s1!; = s2*<s1",
		"foreground waits down a chain":        "s1; s2 s1!; s3 s2! a/hold; delete s1 Foreground; = s1* s2*<s1 s3*<s2; s3 s2!; = ",
		"a dependent can stop blocking":        "s1; s2 s1! a/hold; delete s1 Foreground; s2 s1 a/hold; = s2*<s1",
		"a late dependent goes too":            "s1 a/hold; delete s1 Foreground; = s1*; s1; s2 s1; = ",
		"asking again can end the wait":        "s1; s2 s1! a/hold; delete s1 Foreground; delete s1; = s1* s2*<s1; delete s1 Background; = s2*<s1",
		"another owner keeps it":               "w1; w2; s1 w1! w2; delete w1 Foreground; = s1<w2 w2; delete w2; = ",
		"a cycle does not wait for ever":       "s1; s2 s1!; s3 s2!; s1 s3!; delete s1 Foreground; = ",
		"nor does an object that owns itself":  "s1; s1 s1!; delete s1 Foreground; = ",
		"finalizers choose the default":        "s1 orphan; s2 s1; delete s1; = s2; s3 orphan; s4 s3; delete s3 Background; = s2",
		"and a dependent's own":                "s1; s2 s1 orphan; s3 s2; delete s1; = s3",
		"across scopes":                        "n1; r1 n1; w1 r1; delete n1; = ",
		"a namespaced owner of a wider object": "w1; r1 w1; delete w1; = r1<w1",
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			for step := range strings.SplitSeq(story, "; ") {
				switch words := append(strings.Fields(step), ""); words[0] {
				case "delete":
					c.remove(words[1], metav1.DeletionPropagation(words[2]))
				case "=":
					if got := c.family(); got != step[2:] {
						t.Fatalf("got %q, want %q", got, step[2:])
					}
				default:
					c.own(words[0], words[1:len(words)-1]...)
				}
			}
		})
	}
}

func (c *cluster) wantFamily(want string) {
	c.t.Helper()
	if got := c.family(); got != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestOwnersAreFoundByUIDAndOnlyAmongBerthsKinds(t *testing.T) {
	c := newCluster(t, "n1")
	c.own("w1")
	c.start("w1", "n1")
	task := c.tasks("w1")[0]
	for name, ref := range map[string]metav1.OwnerReference{
		"s1": {APIVersion: api.GroupVersion, Kind: "Workload", Name: "w1", UID: "an earlier one"},
		"s2": {APIVersion: "apps/v1", Kind: "Deployment", Name: "d", UID: "1"},
		"s3": {APIVersion: api.GroupVersion, Kind: "Task", Name: task.Name(), UID: types.UID(uidOfRecord(task))},
	} {
		c.put(&api.Secret{Namespace: api.DefaultNamespace, Name: name, OwnerReferences: []metav1.OwnerReference{ref}})
	}
	c.remove("w1", "")
	c.wantFamily("s2<d s3<" + task.Name())
	c.report(canceled, c.tasks("w1")...)
	c.wantFamily("s2<d")
}

func TestForegroundWaitsForADependentsTasks(t *testing.T) {
	c := newCluster(t, "n1")
	c.own("s1")
	c.own("w1", "s1!")
	c.start("w1", "n1")
	c.remove("s1", metav1.DeletePropagationForeground)
	c.wantFamily("s1* w1*<s1")
	c.report(canceled, c.tasks("w1")...)
	c.wantFamily("")
}

func TestADependentOutlastsACommitThatHoldsTheCatalog(t *testing.T) {
	c := newCluster(t)
	c.own("s1")
	c.own("w1", "s1")
	c.put(commitOf("c1", workload("w2", spec(0, "x"))))
	c.remove("s1", "")
	c.wantFamily("w1<s1")
	c.FSM = restored(t, snapshot(t, c.View()))
	c.decide("c1", "")
	c.wantFamily("w2")
}

func TestANamespaceWaitsForItsTasks(t *testing.T) {
	c := newCluster(t, "n1")
	c.own("n2")
	w := workload("w1", spec(1, "x"))
	w.Namespace = "n2"
	saved := c.put(w).Record.(*Workload)
	c.must(&Command{Plan: &Plan{Workloads: []WorkloadPlan{{Key: saved.Key(), UID: saved.Meta.UID, Generation: 1, Starts: []Start{{Node: "n1"}}}}}})
	c.remove("n2", "")
	c.wantFamily("n2*")
	c.report(canceled, slices.Collect(c.View().Tasks())...)
	c.wantFamily("")
}

// Each object that is looked at costs allocations, so their number shows a scan.
func TestADeletionLooksOnlyAtItsDependents(t *testing.T) {
	c := newCluster(t)
	c.own("s1")
	c.own("s2")
	c.own("s3", "s1!")
	for i := range 2000 {
		c.own(fmt.Sprint("s-", i), "s2")
	}
	command := &Command{Delete: &Delete{Kind: api.KindSecret, Namespace: api.DefaultNamespace, Name: "s1", Propagation: metav1.DeletePropagationForeground}}
	if allocations := testing.AllocsPerRun(1, func() { c.View().Try(command) }); allocations > 500 {
		t.Errorf("%.0f allocations", allocations)
	}
}

// tangle makes and deletes random owners, among tasks and Commits.
func tangle(c *cluster, rng *rand.Rand) {
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	name := func() string { return pick("w1", "w2", "w3", "s1", "s2", "s3", "n1", "r1") }
	switch rng.IntN(12) {
	case 0, 1:
		c.remove(name(), metav1.DeletionPropagation(pick("", "Background", "Foreground", "Foreground", "Orphan")))
	case 2:
		c.start(pick("w1", "w2"), "node")
	case 3:
		c.report(canceled, slices.Collect(c.View().Tasks())...)
	case 4:
		if commit := c.View().NextCommit(api.DefaultNamespace); commit != nil {
			c.decide(commit.Meta.Name, pick("", api.AbortUnplaceable))
		} else {
			plan := commitOf(fmt.Sprint("c", len(c.log)), workload(pick("w1", "w3"), spec(0, "y")))
			plan.Spec.Prune = rng.IntN(3) == 0
			c.put(plan)
		}
	default:
		var owners []string
		for range rng.IntN(3) {
			owners = append(owners, pick(name(), name()+"!", name()+"!", pick("a/hold", "orphan")))
		}
		c.own(name(), owners...)
	}
}

func TestNoGarbageIsLeftAndReplicasAgree(t *testing.T) {
	for seed := range uint64(6) {
		rng, c, replica := rand.New(rand.NewPCG(seed, 1)), newCluster(t, "node"), New()
		for range 300 {
			tangle(c, rng)
			if rng.IntN(20) == 0 {
				replica = restored(t, snapshot(t, replica.View()))
			}
			replica.Apply(c.log[replica.View().Index():])
			requireNoGarbage(t, c.View())
		}
		checkInvariants(t, c.View())
		if diff := cmp.Diff(dump(t, c.View()), dump(t, replica.View())); diff != "" {
			t.Fatalf("seed %d: the replica differs:\n%s", seed, diff)
		}
	}
}

// requireNoGarbage scans for what the index should have found.
func requireNoGarbage(t *testing.T, v *View) {
	t.Helper()
	blocked := map[types.UID]bool{}
	for task := range v.Tasks() {
		if w := v.Workload(task.Template.Key); w != nil && task.Live() {
			blocked[w.Meta.UID] = true
		}
	}
	var all []stored
	for i := range v.kinds {
		all = slices.AppendSeq(all, v.kinds[i].values(""))
	}
	for _, r := range all {
		meta := r.base().Meta
		for _, ref := range meta.OwnerReferences {
			blocked[ref.UID] = blocked[ref.UID] || *ref.BlockOwnerDeletion && ref.UID != meta.UID
		}
		if standing, _ := v.standingOwners(meta); len(standing) < len(meta.OwnerReferences) && meta.DeletionTimestamp == nil && v.draft().mayDelete(r) == nil {
			t.Fatalf("%s has outlived an owner", r.base().key)
		}
	}
	for _, r := range all {
		if meta := r.base().Meta; inForeground(meta) && !blocked[meta.UID] {
			t.Fatalf("%s waits for nothing", r.base().key)
		}
	}
}

func TestViewAtUndoesTheChangesSince(t *testing.T) {
	c, rng := newCluster(t, "n1", "n2", "n3"), rand.New(rand.NewPCG(3, 0))
	var views []*View
	for range 20 {
		scramble(c, rng, 10)
		views = append(views, c.View())
	}
	for _, then := range views {
		past, err := c.ViewAt(then.Revision())
		if err != nil || past.Revision() != then.Revision() || !slices.Equal(slices.Collect(past.TasksOn("n1")), slices.Collect(then.TasksOn("n1"))) {
			t.Fatalf("at %d: %v", then.Revision(), err)
		}
		for _, resource := range api.Resources {
			if !slices.Equal(slices.Collect(past.List(resource.Kind, "", "")), slices.Collect(then.List(resource.Kind, "", ""))) {
				t.Fatalf("the %s at %d differ", resource.Plural, then.Revision())
			}
		}
	}
}

func TestHistoryNamesWhoAskedForADeletionThatEndsLater(t *testing.T) {
	c := newCluster(t, "n1")
	c.own("web")
	c.start("web", "n1")
	c.must(&Command{User: "ana", Delete: &Delete{
		Kind: api.KindWorkload, Namespace: api.DefaultNamespace, Name: "web", Propagation: metav1.DeletePropagationForeground,
	}})
	if c.workload("web") == nil {
		t.Fatal("the workload did not wait for its task")
	}
	c.report(api.TaskState{Phase: api.PhaseCanceled, Finished: true}, c.tasks("web")...)
	if links := c.View().History(api.DefaultNamespace); len(links) != 2 || links[1].User != "ana" {
		t.Errorf("the history is %+v, want a deletion by ana", links)
	}
}
