package apiserver_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

// faltering fails the deletion of the workload "a" at once, and that of any other later, if at all.
type faltering struct {
	*apitest.Cluster
	first, rest error
}

func (f faltering) Propose(ctx context.Context, command *fsm.Command) (fsm.Result, error) {
	if command.Delete.Name == "a" {
		return fsm.Result{}, f.first
	}
	if time.Sleep(time.Second); f.rest != nil {
		return fsm.Result{}, f.rest
	}
	return f.Cluster.Propose(ctx, command)
}

func TestDeletingACollectionSaysThatNothingChangedOnlyIfThatIsSure(t *testing.T) {
	diskFull := apiserver.Refusal(http.StatusInsufficientStorage, "DiskFull", "nothing was changed")
	for name, test := range map[string]struct {
		first, rest error
		code        int
	}{
		"no leader":              {fsm.ErrNotLeader, fsm.ErrNotLeader, 503},
		"full disks":             {diskFull, diskFull, 507},
		"one is deleted":         {fsm.ErrNotLeader, nil, 504},
		"one may be deleted":     {fsm.ErrNotLeader, fsm.ErrOutcomeUnknown, 504},
		"the disks fill halfway": {diskFull, nil, 504},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCaller(t)
			c.create("a", "", "")
			c.create("b", "", "")
			server := apiserver.New(apiserver.Config{Cluster: faltering{c.Cluster, test.first, test.rest}})
			c.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				server.ServeHTTP(w, r.WithContext(apiserver.WithUser(r.Context(), admin)))
			})
			if got := c.do("DELETE "+workloads, ""); got.code != test.code {
				t.Errorf("%s: got %d, want %d: %s", name, got.code, test.code, got.text)
			}
		})
	}
}
