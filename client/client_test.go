package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
)

func TestVerbs(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		c := r.client
		r.AddNode("n1")
		web := r.must(c.Create(ctx, workload("web")))
		web.Spec.Priority = 1
		r.equal(r.must(c.Replace(ctx, web)).Generation, "2")
		_, err := c.Replace(ctx, web)
		r.fails(err, apierrors.IsConflict)
		r.equal(r.must(c.Patch[api.Workload](ctx, "", "web", types.MergePatchType, []byte(`{"spec":{"priority":5}}`))).Spec.Priority, "5")
		r.ok(c.Scale(ctx, "", "web", 0))
		r.equal(*r.must(c.GetObject(ctx, api.KindWorkload, "", "web")).(*api.Workload).Spec.Replicas, "0")

		r.ok(c.Trust(ctx, "n1", api.TrustPinned))
		r.ok(c.Cordon(ctx, "n1"))
		r.equal(r.must(c.Get[api.Node](ctx, "ignored", "n1")).Spec, "{pinned true <nil> <nil>}")
		r.equal(r.must(c.ListObjects(ctx, api.KindNamespace, "", client.ListOptions{})).Items[0].GetName(), "default")
		r.equal(r.must(c.ListTable(ctx, api.KindNode, "", client.ListOptions{})).Rows[0].Cells[1], "alive,cordoned")
		r.equal(r.pull(c.WatchTable(ctx, api.KindWorkload, "", client.Named("web")))().Object.Rows[0].Cells[0], "web")
		r.equal(r.must(c.Why(ctx, api.KindWorkload, "", "web")).Summary, "default/web")
		r.equal(len(r.must(c.History(ctx, "")).Items), "4")
		r.equal(r.must(c.Status(ctx)).Workloads, "1")
		r.equal(r.must(c.CreateToken(ctx, api.TokenRequest{Trust: api.TrustPinned})).Token, "pinned")

		// None of these names may address more than one object.
		for _, name := range []string{"", "/", ".", "..", "web/", "web?x=y", "web/scale"} {
			if c.Delete[api.Workload](ctx, "", name, metav1.DeleteOptions{}) == nil {
				t.Errorf("the name %q deleted something", name)
			}
		}
		r.ok(c.Delete[api.Workload](ctx, "", "web", metav1.DeleteOptions{}))
		_, err = c.Get[api.Workload](ctx, "", "web")
		r.fails(err, apierrors.IsNotFound)
	})
}

func TestApply(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		apply := func(obj api.Object, want string, options ...client.Option) {
			t.Helper()
			r.equal(r.must(r.client.Apply(ctx, obj, options...)), want)
		}
		web := workload("web")
		web.Labels, web.Spec.Env = map[string]string{"a.b/c": "1"}, map[string]string{"A": "<1>"}
		apply(web, "created", client.DryRun(true))
		apply(web, "created", client.DryRun(false))
		apply(web, "unchanged")
		web.Labels, web.Spec.Env = map[string]string{"a.b/d": "2"}, nil
		apply(web, "configured", client.DryRun(true))
		apply(web, "configured")
		stored := r.must(r.client.Get[api.Workload](ctx, "", "web"))
		r.equal([]any{stored.Labels, stored.Spec.Env}, "[map[a.b/d:2] map[]]")
		r.ok(r.client.Restart(ctx, "", "web"))
		apply(web, "unchanged")

		secret := &api.Secret{Name: "s"}
		apply(secret, "created")
		secret.StringData = map[string]string{"k": "v"}
		apply(secret, "configured")
		apply(secret, "unchanged")
		secret.Immutable = new(true)
		apply(secret, "configured")

		r.AddNode("n1")
		r.ok(r.client.Cordon(ctx, "n1"))
		apply(&api.Node{Name: "n1", Spec: api.NodeSpec{UtilizationCap: new(0.5)}}, "configured")
		r.equal(r.must(r.client.Get[api.Node](ctx, "", "n1")).Spec.Unschedulable, "true")
	})
}

func TestEndpoints(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		_, err := r.client.Endpoints(ctx, "", "web")
		r.fails(err, apierrors.IsNotFound)
		r.AddNode("n1")
		web := workload("web")
		web.Spec.Resources.Ports = []api.Port{{Name: "http"}}
		r.must(r.client.Create(ctx, web))
		task := r.Start("web", fsm.Start{Node: "n1", Binding: &api.Binding{Ports: map[string]int32{"http": 20000}}})[0]

		next := r.pull(r.client.WatchEndpoints(ctx, "", "web"))
		r.equal(next(), "[]")
		r.Ready(task)
		want := "[{" + task.Name() + " 0 http 127.0.0.1 20000}]"
		r.equal(next(), want)
		r.equal(r.must(r.client.Endpoints(ctx, "", "web")), want)
		r.ok(r.client.Delete[api.Task](ctx, "", task.Name(), metav1.DeleteOptions{}))
		r.equal(next(), "[]")
	})
}

func TestAwaitCommit(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.AddNode("n1")
		plan := &api.Commit{Spec: api.CommitSpec{Workloads: []api.CommitWorkload{{Name: "web", Spec: workload("").Spec}}}}
		stored := r.must(r.client.Commit(ctx, plan))
		r.set(dead, dead, dead)
		time.AfterFunc(time.Minute, func() { r.set(healthy, healthy) })
		started := false
		final := r.must(r.client.AwaitCommit(ctx, stored, func(progress client.CommitProgress) error {
			switch {
			case progress.Commit.Status.Phase == api.CommitPending:
				r.Decide("", "")
			case progress.Workloads["web"] != nil && !started:
				started = true
				r.set(dead)
				r.Ready(r.Start("web", fsm.Start{Node: "n1"})[0])
			}
			return nil
		}))
		r.equal(final.Status.Phase, "Active")
	})
}

func TestDrain(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.AddNode("n1")
		endAs := func(phase api.DrainPhase) func(api.DrainStatus) {
			return func(api.DrainStatus) {
				state := *r.State().View().Node("n1").Drain
				state.Phase = phase
				r.Apply(&fsm.Command{Plan: &fsm.Plan{Drains: []fsm.DrainProgress{{Node: "n1", State: state}}}})
			}
		}
		_, err := r.client.Drain(ctx, "n1", api.Drain{Force: true, Deadline: "1s"}, endAs(api.DrainExpired))
		r.equal(err, client.ErrDrainExpired.Error())
		r.equal(r.must(r.client.Drain(ctx, "n1", api.Drain{ID: "again"}, endAs(api.Drained))).Phase, "Drained")
		r.equal(*r.State().View().Node("n1").Spec.Drain, "{again  false}")

		time.AfterFunc(time.Minute, func() { r.ok(r.client.Uncordon(ctx, "n1")) })
		_, err = r.client.Drain(ctx, "n1", api.Drain{}, nil)
		r.equal(err, client.ErrDrainCanceled.Error())
	})
}

func TestLogsSayWhyTheyEnd(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.AddNode("n1")
		r.must(r.client.Create(ctx, workload("web")))
		task := r.Start("web", fsm.Start{Node: "n1"})[0].Name()
		_, err := r.client.Logs(ctx, "", task, api.LogOptions{})
		r.equal(err, "the node is not connected")

		asked := api.LogOptions{Follow: true, Previous: true, TailLines: 3}
		for _, end := range []error{io.EOF, errors.New("the disk failed:\nsector 7")} {
			r.Output = func(options api.LogOptions) io.ReadCloser {
				if options != asked {
					t.Errorf("the node was asked for %v", options)
				}
				return io.NopCloser(io.MultiReader(strings.NewReader("hello"), iotest.ErrReader(end)))
			}
			output := r.must(r.client.Logs(ctx, "", task, asked))
			text := make([]byte, 6)
			n, err := io.ReadAtLeast(output, text, 5)
			r.equal(string(r.must(text[:n], err)), "hello")
			_, err = output.Read(text)
			r.equal(err, end.Error())
			output.Close()
		}
	})
}

func TestACommitIsFollowedWithoutItsSpecBeingSentBack(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		const size = 100_000
		r.AddNode("n1")
		spec := workload("").Spec
		spec.Files = map[string]string{"big": strings.Repeat("x", size)}
		stored := r.must(r.client.Commit(ctx, &api.Commit{Spec: api.CommitSpec{Workloads: []api.CommitWorkload{{Name: "web", Spec: spec}}}}))
		r.Decide("", "")
		final := r.must(r.client.AwaitCommit(ctx, stored, func(progress client.CommitProgress) error {
			if web := progress.Workloads["web"]; web != nil && len(slices.Collect(r.State().View().Tasks())) == 0 {
				r.equal(len(web.Spec.Files["big"]), fmt.Sprint(size))
				r.Ready(r.Start("web", fsm.Start{Node: "n1"})[0])
			}
			return nil
		}))
		if sent := r.sent.Load(); sent > size {
			t.Errorf("the servers sent %d bytes", sent)
		}
		if diff := cmp.Diff(r.must(r.client.Get[api.Commit](ctx, "", final.Name)), final); diff != "" {
			t.Error(diff)
		}
	})
}

func TestARevertIsFollowedInTheWorkloadsThatItChanges(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.AddNode("n1")
		r.must(r.client.Create(ctx, workload("other")))
		r.must(r.client.Create(ctx, workload("web")))
		r.ok(r.client.Scale(ctx, "", "web", 2))
		stored := r.must(r.client.Commit(ctx, &api.Commit{Spec: api.CommitSpec{Revert: new(uint64(2))}}))
		r.Decide("", "")
		time.AfterFunc(time.Minute, func() { r.Ready(r.Start("web", fsm.Start{Node: "n1"})[0]) })
		began, enough := time.Now(), errors.New("enough")
		_, err := r.client.AwaitCommit(ctx, stored, func(progress client.CommitProgress) error {
			if progress.Workloads["other"] != nil {
				return enough
			}
			return nil
		})
		r.equal(err, enough.Error())
		r.equal(time.Since(began), "1m1s") // once web was ready, and the revert was not
	})
}
