package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
)

func TestWritesFindAServerThatWorks(t *testing.T) {
	for _, faults := range [][]fault{{dead, dead}, {frozen, frozen}, {leaderless, frozen}, {dead, leaderless}} {
		withRig(t, func(r *rig, ctx context.Context) {
			r.set(faults...)
			began := time.Now()
			r.must(r.client.Create(ctx, workload("web")))
			if took := time.Since(began); took > time.Second {
				t.Errorf("%v took %s on the fake clock", faults, took)
			}
		})
	}
}

func TestRequestsWaitOutAnElection(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.set(dead)
		r.Leaderless.Store(true)
		time.AfterFunc(10*time.Second, func() { r.Leaderless.Store(false) })
		r.must(r.client.Create(ctx, workload("web")))
		r.equal(r.Proposed.Load(), "1")
	})
}

func TestUnavailableClusterIsNamed(t *testing.T) {
	for _, faults := range [][]fault{{dead, frozen, dead}, {leaderless, dead, leaderless}} {
		for _, limit := range []time.Duration{time.Second, time.Hour} {
			withRig(t, func(r *rig, ctx context.Context) {
				r.set(faults...)
				ctx, cancel := context.WithTimeout(ctx, limit)
				defer cancel()
				began := time.Now()
				_, err := r.client.Create(ctx, workload("web"))
				named := strings.Contains(err.Error(), servers[0]) && strings.Contains(err.Error(), servers[2])
				if !errors.Is(err, client.ErrUnavailable) || client.IsOutcomeUnknown(err) || !named || time.Since(began) > min(limit, time.Minute) {
					t.Errorf("%v: after %s: %v", faults, time.Since(began), err)
				}
			})
		}
	}
}

// Each write is carried out by a server that dies before it answers.
func TestLostAnswers(t *testing.T) {
	known := func(err error) bool { return err == nil }
	unknown := func(err error) bool { return client.IsOutcomeUnknown(err) && apierrors.ReasonForError(err) == "" }
	for name, test := range map[string]struct {
		write func(*rig, context.Context, *api.Workload) error
		want  func(error) bool
	}{
		"create": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			_, err := r.client.Create(ctx, &api.Workload{GenerateName: "job-", Spec: workload("").Spec})
			r.equal(r.State().View().Summary().Workloads, "2")
			return err
		}, unknown},
		"replace": {func(r *rig, ctx context.Context, web *api.Workload) error {
			web.Spec.Priority++
			_, err := r.client.Replace(ctx, web)
			return err
		}, unknown},
		"delete": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			return r.client.Delete[api.Workload](ctx, "", "web", metav1.DeleteOptions{})
		}, unknown},
		"delete by uid": {func(r *rig, ctx context.Context, web *api.Workload) error {
			return r.client.Delete[api.Workload](ctx, "", "web", *metav1.NewPreconditionDeleteOptions(string(web.UID)))
		}, known},
		"commit": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			_, err := r.client.Commit(ctx, &api.Commit{Spec: api.CommitSpec{Prune: true}})
			r.equal(len(r.must(r.client.List[api.Commit](ctx, "", client.ListOptions{})).Items), "1")
			return err
		}, known},
		"restart": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			err := r.client.Restart(ctx, "", "web")
			r.equal(r.must(r.client.Get[api.Workload](ctx, "", "web")).Generation, "2")
			return err
		}, known},
		"apply": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			applied, err := r.client.Apply(ctx, workload("db"))
			r.equal(applied, "created")
			return err
		}, known},
		"commit, then no leader": {func(r *rig, ctx context.Context, _ *api.Workload) error {
			r.set(crashing, leaderless, leaderless)
			_, err := r.client.Commit(ctx, &api.Commit{Spec: api.CommitSpec{Prune: true}})
			return err
		}, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig, ctx context.Context) {
				web := r.must(r.client.Create(ctx, workload("web")))
				r.set(crashing)
				r.fails(test.write(r, ctx, web), test.want)
			})
		})
	}
}

func TestWatchResumes(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		create := func(name string, replicas int32) {
			w := workload(name)
			w.Namespace, w.Spec.Replicas = api.DefaultNamespace, &replicas
			put := fsm.NewPut(w)
			put.Create = r.State().View().Workload("default/"+name) == nil
			r.Apply(&fsm.Command{Put: put})
		}
		remove := func(name string) {
			r.Apply(&fsm.Command{Delete: &fsm.Delete{Kind: api.KindWorkload, Namespace: api.DefaultNamespace, Name: name}})
		}
		next := r.pull(r.client.Watch[api.Workload](ctx, "", client.ListOptions{}))
		expect := func(events ...string) {
			t.Helper()
			for _, want := range events {
				if event := next(); event.Type == client.Synced {
					r.equal(event.Type, want)
				} else {
					r.equal(string(event.Type)+" "+event.Object.Name, want)
				}
			}
		}
		for _, name := range []string{"a", "b", "c"} {
			create(name, 1)
		}
		expect("ADDED a", "ADDED b", "ADDED c", "SYNCED")

		r.set(dead, dead, dead)
		create("d", 1)
		time.AfterFunc(5*time.Minute, func() { r.set(dead, healthy) })
		expect("ADDED d")

		// A server that restores a snapshot has no window to resume in.
		r.set()
		create("a", 2)
		remove("b")
		remove("c")
		create("c", 1)
		r.Restore()
		expect("MODIFIED a", "DELETED c", "ADDED c", "DELETED b", "SYNCED")

		for _, err := range r.client.Watch[api.Workload](ctx, "", client.ListOptions{ResourceVersion: "2"}) {
			r.fails(err, apierrors.IsResourceExpired)
		}
	})
}

func TestAWatchLearnsOfNewServers(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		go func() {
			for _, err := range r.client.Watch[api.Workload](ctx, "", client.ListOptions{}) {
				if err != nil && ctx.Err() == nil {
					t.Error(err)
				}
			}
		}()
		time.Sleep(time.Minute)
		r.setMembers("s4:7440")
		time.Sleep(time.Minute)
		r.set(frozen, frozen, frozen)
		r.must(r.client.Create(ctx, workload("web")))

		// The servers that have gone hold up no later connection.
		r.set()
		began := time.Now()
		r.must(r.client.Get[api.Workload](ctx, "", "web"))
		r.equal(time.Since(began) < 100*time.Millisecond, "true")
	})
}

func TestAGivenServerThatAnswersIsNotLeftForALearnedOne(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		r.setMembers(servers[0] + ",s4:7440")
		r.must(r.client.Status(ctx))
		r.set(leaderless, dead, dead)
		_, err := r.client.Create(ctx, workload("web"))
		r.fails(err, func(err error) bool { return errors.Is(err, client.ErrUnavailable) })
		r.set(dead)
		r.must(r.client.Create(ctx, workload("web")))
	})
}

func TestALearnedServerWithNoLeaderIsLeftForAGivenOne(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		const learned = "s4:7440"
		r.setMembers(learned)
		r.must(r.client.Status(ctx))
		r.set(dead, dead, dead)
		r.must(r.client.Status(ctx))
		r.mu.Lock()
		r.faults[learned] = leaderless
		r.mu.Unlock()
		r.set(healthy)
		r.must(r.client.Create(ctx, workload("web")))
	})
}

func TestTheLearnedServersThatWereTriedAreNamed(t *testing.T) {
	withRig(t, func(r *rig, ctx context.Context) {
		const learned = "s4:7440"
		r.setMembers(servers[0] + "," + learned)
		r.must(r.client.Status(ctx))
		r.mu.Lock()
		r.faults[learned] = leaderless
		r.mu.Unlock()
		for first, want := range map[fault]string{dead: "s3:7440, s4:7440)", leaderless: "s3:7440)"} {
			r.set(first, dead, dead)
			_, err := r.client.Create(ctx, workload("web"))
			r.fails(err, func(err error) bool { return strings.Contains(err.Error(), "(tried s1:7440, s2:7440, "+want) })
		}
	})
}
