package test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

func newWorkload(name string) *api.Workload {
	return &api.Workload{Name: name, Spec: api.WorkloadSpec{Command: []string{"true"}, Replicas: new(int32(0))}}
}

func awaitWarning(t *testing.T, server *harness.Member, want string) (status *api.ClusterStatus) {
	t.Helper()
	c := server.Client()
	harness.Await(t, fmt.Sprintf("%s to warn %q", server.Name, want), func() (err error) {
		if status, err = c.Status(t.Context()); err == nil && !strings.Contains(strings.Join(status.Warnings, "\n"), want) {
			err = fmt.Errorf("its status is %+v", status)
		}
		return err
	})
	return status
}

func TestMembersStartInAnyOrder(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	c.NewAgent().Start()
	c.Servers[2].Start()
	c.Servers[0].Start()
	if status := awaitWarning(t, c.Servers[2], "2 of the 3 expected"); status.ClusterID != "" || status.Leader != "" {
		t.Fatalf("two servers of three formed a cluster: %+v", status)
	}
	c.StartAll()
	if status := c.AwaitQuorum(); len(status.Servers) != 3 || status.FailureTolerance != 1 {
		t.Errorf("the status is %+v", status)
	}
}

func TestMoreServersThanExpectedFormOneCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	c.NewServer()
	c.NewServer()
	c.StartAll()
	c.Apply(harness.Sleeper("one", 0))
	for _, server := range c.Servers {
		requireWorkloads(t, server.Client(), "one")
	}
}

func TestOneServerGrowsToThree(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 0)
	c.Apply(harness.Sleeper("one", 0))
	c.NewServer()
	c.NewServer()
	c.StartAll()
	c.Servers[0].Kill()
	requireWorkloads(t, c.Servers[2].Client(), "one")
}

func TestStateSurvivesARestartOfEveryServer(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 1)
	c.Commit(harness.Sleeper("first", 1))
	id, running := c.AwaitQuorum().ClusterID, c.Processes("first")
	restart := func(stop func(*harness.Process), wantSnapshots bool) {
		t.Helper()
		for _, server := range c.Servers {
			stop(server.Process)
			if found, _ := filepath.Glob(filepath.Join(server.DataDir, "raft", "snapshots", "*")); (len(found) > 0) != wantSnapshots {
				t.Fatalf("%s has the snapshots %q", server.Name, found)
			}
		}
		c.StartAll()
	}

	restart((*harness.Process).Kill, false)
	requireWorkloads(t, c.Client, "first")
	c.Commit(harness.Sleeper("second", 1))
	restart((*harness.Process).Stop, true)
	c.Commit(harness.Sleeper("third", 1))
	restart((*harness.Process).Kill, true)

	requireWorkloads(t, c.Client, "first", "second", "third")
	requireUndisturbed(t, c, "first", running)
	if now := c.AwaitQuorum().ClusterID; now != id {
		t.Errorf("the cluster id went from %s to %s", id, now)
	}
}

func TestEveryServerGetsANewAddress(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	c.Apply(harness.Sleeper("one", 0))
	rotated := []string{c.Servers[1].Address, c.Servers[2].Address, harness.FreeAddress(t)}
	for i, server := range c.Servers {
		server.Kill()
		server.Address, server.Join = rotated[i], rotated
	}
	c.StartAll()
	third := c.Servers[2].Client()
	requireWorkloads(t, third, "one")
	writes := 0
	harness.Await(t, "the new addresses to be recorded, under writes", func() error {
		writes++
		_, err := third.Create(t.Context(), newWorkload(fmt.Sprint("w", writes)))
		status, statusErr := third.Status(t.Context())
		if err = errors.Join(err, statusErr); err == nil && slices.ContainsFunc(status.Servers, func(s api.ServerStatus) bool { return s.Address != c.Member(s.Name).Address }) {
			return fmt.Errorf("the servers are %+v", status.Servers)
		}
		return err
	})
}

func TestAnyServerTakesAnyRequest(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 1)
	follower := c.Followers()[0]
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var watched []string
	for event, err := range follower.Client().Watch[api.Workload](ctx, "", client.ListOptions{}) {
		harness.Must(t, err)
		switch event.Type {
		case client.Synced:
			for i, server := range c.Servers {
				_, err := server.Client().Create(ctx, newWorkload(server.Name))
				harness.Must(t, err)
				_, err = c.Servers[(i+1)%3].Client().Get[api.Workload](ctx, "", server.Name)
				harness.Must(t, err)
			}
		case client.Added:
			watched = append(watched, event.Object.Name)
		}
		if slices.Equal(watched, []string{"s1", "s2", "s3"}) {
			break
		}
	}

	if _, err := follower.Client().Create(ctx, newWorkload("s1")); !apierrors.IsAlreadyExists(err) {
		t.Errorf("a refusal came through a follower as %v", err)
	}
	history, err := follower.Client().History(ctx, "")
	harness.Must(t, err)
	if len(history.Items) != 3 || slices.ContainsFunc(history.Items, func(link api.Link) bool { return link.User != "admin" }) {
		t.Errorf("the history does not name the caller each time: %+v", history.Items)
	}

	c.Commit(harness.Workload("talker", `command: [sh, -c, "echo spoken; exec sleep 600"]`, "update: {minReady: 0s}"))
	c.Spawn("", "--kubeconfig", follower.Kubeconfig(), "logs", "talker", "-f").AwaitOutput("spoken")
}

func TestAWipedServerJoinsAsANewMember(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	c.Apply(harness.Sleeper("one", 0))
	before := c.AwaitQuorum()
	for _, server := range c.Servers {
		server.Wipe()
		server.Start()
		if status := c.AwaitQuorum(); len(status.Servers) != 3 || status.ClusterID != before.ClusterID {
			t.Fatalf("after %s was wiped the status is %+v", server.Name, status)
		}
	}
	for i, server := range c.AwaitQuorum().Servers {
		if server.ID == before.Servers[i].ID {
			t.Errorf("%s kept its id", server.Name)
		}
	}
	requireWorkloads(t, c.Client, "one")
}

func TestTwoWipedServersElectNobody(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	stale := c.Followers()[0]
	id := c.AwaitQuorum().ClusterID
	stale.Kill()
	c.Apply(harness.Sleeper("acknowledged", 0))
	others := slices.DeleteFunc(slices.Clone(c.Servers), func(m *harness.Member) bool { return m == stale })
	for _, server := range others {
		server.Wipe()
	}
	stale.Start()
	for _, server := range others {
		server.Start()
		if status := awaitWarning(t, server, "waits for a leader to add it"); status.ClusterID != id {
			t.Errorf("%s is in cluster %s", server.Name, status.ClusterID)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second) // Several elections would fit.
	defer cancel()
	if list, err := c.Client.List[api.Workload](ctx, "", client.ListOptions{}); err == nil {
		t.Errorf("a server that missed a write answered a read with %v", list.Items)
	}
	awaitWarning(t, stale, "no quorum: 1 of 3")
}

func TestAFrozenLeaderIsReplacedAndServesNothingStale(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	old := c.Leader()
	viaOld, viaOther := old.Client(), c.Followers()[0].Client()
	requireWorkloads(t, viaOld)
	old.Freeze()
	requireWorkloads(t, viaOther)
	_, err := viaOther.Create(t.Context(), newWorkload("later"))
	harness.Must(t, err)
	old.Thaw()
	requireWorkloads(t, viaOld, "later")
}

func TestNoAcknowledgedWriteIsLostAsLeadersGo(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var count atomic.Int64
	outcomes := make(chan map[string]bool)
	go func() {
		stored := map[string]bool{}
		for i := 0; ctx.Err() == nil; i++ {
			name := fmt.Sprint("w", i)
			_, err := c.Client.Create(ctx, newWorkload(name))
			if !client.IsOutcomeUnknown(err) {
				stored[name] = err == nil
			}
			if err == nil {
				count.Add(1)
			}
		}
		outcomes <- stored
	}()

	for _, end := range []func(*harness.Process){(*harness.Process).Kill, (*harness.Process).Stop, (*harness.Process).Kill} {
		leader := c.Leader()
		end(leader.Process)
		target := count.Load() + 10
		harness.Await(t, "writes to resume", func() error {
			if count.Load() < target {
				return fmt.Errorf("they stopped at %d", count.Load())
			}
			return nil
		})
		leader.Start()
	}
	stop()
	stored := <-outcomes
	list, err := c.Client.List[api.Workload](t.Context(), "", client.ListOptions{})
	harness.Must(t, err)
	present := map[string]bool{}
	for _, workload := range list.Items {
		present[workload.Name] = true
	}
	for name, want := range stored {
		if present[name] != want {
			t.Errorf("%s: acknowledged is %v, and stored is %v", name, want, present[name])
		}
	}
}

func TestAStoppingLeaderHandsOver(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	old := c.Leader()
	old.Stop()
	if heir := old.AwaitOutput(`handing over leadership: to=(\w+)`)[1]; c.Leader().Name != heir {
		t.Errorf("%s leads, and not the heir %s", c.Leader().Name, heir)
	}
}

// BenchmarkFailover times the gap in writes that the loss of the leader causes.
func BenchmarkFailover(b *testing.B) {
	for name, lose := range map[string]func(*harness.Process){
		"kill": (*harness.Process).Kill, "freeze": (*harness.Process).Freeze,
	} {
		b.Run(name, func(b *testing.B) {
			c := harness.Start(b, 3, 0)
			for b.Loop() {
				b.StopTimer()
				leader, via := c.Leader(), c.Followers()[0].Client()
				b.StartTimer()
				lose(leader.Process)
				for wrote := false; !wrote; {
					ctx, cancel := context.WithTimeout(b.Context(), 100*time.Millisecond)
					_, err := via.Create(ctx, &api.Namespace{GenerateName: "gap-"})
					cancel()
					wrote = err == nil
				}
				b.StopTimer()
				leader.Kill()
				leader.Start()
				b.StartTimer()
			}
		})
	}
}
