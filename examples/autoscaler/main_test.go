package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client/memory"
)

func TestReplicasFollowTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := memory.New(t)
		if _, err := cluster.Create(t.Context(), &api.Workload{Name: "worker", Spec: api.WorkloadSpec{Command: []string{"./work"}}}); err != nil {
			t.Fatal(err)
		}
		var length atomic.Value
		length.Store("0")
		queue := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, length.Load().(string))
		}))
		s := scaler{cluster: cluster, web: queue.Client(), workload: "worker", queue: "http://queue", perTask: 10, min: 1, max: 6, calm: time.Minute}
		go s.run(t.Context())

		for _, step := range []struct {
			why, length string
			wait        time.Duration
			want        int32
		}{
			{"it grows at once", "31\n", 2 * interval, 4},
			{"it has a limit", "1000", 2 * interval, 6},
			{"a lull stops nothing", "11", 40 * time.Second, 6},
			{"nor does a broken queue", "oops", 5 * time.Minute, 6},
			{"the calm starts again", "11", 40 * time.Second, 6},
			{"it shrinks after the calm", "11", 40 * time.Second, 2},
			{"it has a floor", "0", 2 * time.Minute, 1},
		} {
			length.Store(step.length)
			time.Sleep(step.wait) // on the fake clock
			worker, err := cluster.Get[api.Workload](t.Context(), "", "worker")
			if err != nil {
				t.Fatal(err)
			}
			if got := worker.Spec.ReplicaCount(); got != step.want {
				t.Fatalf("%s: %d replicas, want %d", step.why, got, step.want)
			}
		}
	})
}
