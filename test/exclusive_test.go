package test

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// singleton is an exclusive workload whose processes note each start, and whether another copy held their lock.
// A child holds the lock too, and the main process is slow to stop.
type singleton struct {
	*harness.Cluster
	t      *testing.T
	script string
	starts int
}

const singletonScript = `#!/bin/sh
exec 9>>"$0.lock"
flock -n 9 && lock=alone || lock=overlapping
trap 'sleep 0.5; exit' TERM
echo "$BERTH_FENCING_TOKEN $BERTH_NODE $lock" >>"$0.starts"
sleep 600 &
wait
`

func (s *singleton) manifest(version int) string {
	return harness.Workload("only", "exclusive: true", fmt.Sprintf("command: [%s, v%d]", s.script, version),
		"update: {minReady: 0s}", "restart: {maxRetries: 0}")
}

// startSingleton returns the workload, and the agent that runs it.
func startSingleton(t *testing.T, c *harness.Cluster) (*singleton, *harness.Member) {
	s := &singleton{Cluster: c, t: t, script: c.WriteFile("singleton", singletonScript)}
	c.Commit(s.manifest(1))
	return s, s.awaitStart()
}

// awaitStart waits for exactly one more start, which must be alone and have the highest token yet.
func (s *singleton) awaitStart() *harness.Member {
	s.t.Helper()
	var lines []string
	harness.Await(s.t, "the next start", func() error {
		if lines = linesOf(s.script + ".starts"); len(lines) == s.starts {
			return fmt.Errorf("the starts are %q", lines)
		}
		return nil
	})
	s.starts++
	var node, lock string
	var token, previous uint64
	for _, line := range lines {
		if _, err := fmt.Sscan(line, &token, &node, &lock); err != nil || lock != "alone" || token <= previous || len(lines) != s.starts {
			s.t.Fatalf("after %d starts were due, they are %q", s.starts, lines)
		}
		previous = token
	}
	return s.Member(node)
}

// awaitMove waits for a start away from a node, brings that node back, and shows by an update that all is in order.
func (s *singleton) awaitMove(from *harness.Member, comeBack func()) {
	s.t.Helper()
	if s.awaitStart() == from {
		s.t.Fatalf("it started on %s again", from.Name)
	}
	comeBack()
	s.Commit(s.manifest(2))
	s.awaitStart()
}

var exclusiveCases = map[string]func(*testing.T){
	"updates, a drain, deletion and re-creation": func(t *testing.T) {
		s, _ := startSingleton(t, harness.Start(t, 1, 2))
		s.Commit(s.manifest(2))
		s.awaitStart()
		s.Apply(s.manifest(3))
		holder := s.awaitStart()
		s.Run("drain", holder.Name)
		s.awaitStart()
		s.Run("uncordon", holder.Name)
		s.Run("delete", "workload", "only")
		s.Apply(s.manifest(4))
		s.awaitStart()
	},
	"a frozen agent": func(t *testing.T) {
		s, holder := startSingleton(t, harness.Start(t, 1, 2))
		holder.Freeze()
		s.awaitMove(holder, holder.Thaw)
	},
	"a partition": func(t *testing.T) {
		c := harness.New(t, 1)
		proxy := c.Servers[0].BehindProxy()
		proxy.Add(c.NewAgent())
		proxy.Add(c.NewAgent())
		c.StartAll()
		s, holder := startSingleton(t, c)
		proxy.Cut(holder)
		s.awaitMove(holder, proxy.Mend)
	},
	"changes of agent and leader": func(t *testing.T) {
		s, holder := startSingleton(t, harness.Start(t, 3, 2))
		before, leader := s.Processes("only"), s.Leader()
		holder.Kill()
		holder.Start()
		leader.Kill()
		s.Commit(harness.Sleeper("witness", 2, "exclusive: true", "placement: {maxPerNode: 1}"))
		requireUndisturbed(t, s.Cluster, "only", before)
		s.Run("delete", "workload", "witness")

		leader.Start()
		leader = s.Leader()
		holder.Freeze()
		leader.Kill() // the next one does not know when the lease was last renewed
		s.awaitMove(holder, holder.Thaw)
	},
	"the loss of the quorum": func(t *testing.T) {
		s, _ := startSingleton(t, harness.Start(t, 1, 2))
		s.Commit(harness.Sleeper("ordinary", 2))
		before := s.Processes("ordinary")
		s.Servers[0].Kill()
		s.AwaitProcesses("only", 0)
		s.Servers[0].Start()
		s.awaitStart()
		requireUndisturbed(t, s.Cluster, "ordinary", before)
	},
	"deletion and re-creation under a frozen agent": func(t *testing.T) {
		s, holder := startSingleton(t, harness.Start(t, 1, 2))
		holder.Freeze()
		s.Run("cordon", holder.Name)
		s.Run("delete", "workload", "only")
		s.Apply(s.manifest(1))
		s.awaitMove(holder, holder.Thaw)
	},
	"deletion of its Node": func(t *testing.T) {
		s, holder := startSingleton(t, harness.Start(t, 1, 2))
		holder.Freeze()
		s.Run("delete", "node", holder.Name)
		s.awaitMove(holder, holder.Kill)
	},
	"the death of the agent and the keeper": func(t *testing.T) {
		s, holder := startSingleton(t, harness.Start(t, 1, 2))
		keeper := s.Processes("only")[0].Parent
		holder.Kill()
		harness.Must(t, syscall.Kill(keeper, syscall.SIGKILL))
		s.awaitMove(holder, func() { holder.Start() })
	},
}

func TestAnExclusiveTaskNeverHasTwoCopies(t *testing.T) {
	t.Parallel()
	// Most of each case is a wait for a lease to lapse, so they all run at once, whatever -parallel is.
	var cases sync.WaitGroup
	for name, run := range exclusiveCases {
		cases.Go(func() { t.Run(name, run) })
	}
	cases.Wait()
}
