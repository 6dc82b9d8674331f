package memory_test

import (
	"testing"
	"testing/synctest"

	"berth.dev/berth/api"
	"berth.dev/berth/client/memory"
)

func TestTheLeaderDecidesCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := memory.New(t)
		for replicas, want := range []api.CommitPhase{api.CommitActive, api.CommitAborted} {
			spec := api.WorkloadSpec{Command: []string{"true"}, Replicas: new(int32(replicas))}
			commit, err := c.Commit(t.Context(), &api.Commit{Spec: api.CommitSpec{Workloads: []api.CommitWorkload{{Name: "web", Spec: spec}}}})
			if err == nil {
				commit, err = c.AwaitCommit(t.Context(), commit, nil)
			}
			if err != nil || commit.Status.Phase != want {
				t.Fatalf("%d replicas on no nodes: %+v, %v", replicas, commit, err)
			}
		}
	})
}
