package chaos

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

const (
	fleet         = 10
	failoverLimit = 8 * time.Second
)

var (
	deathsFlag  = flag.Int("deaths", 0, "how many deaths of a node to time; 0 skips that")
	burnersFlag = flag.Int("burners", 4*runtime.NumCPU(), "how many busy loops make full CPU")
)

// TestADeadNodesWorkSoonRunsElsewhere times from the loss of a machine, which closes no connection, to its last task running again.
func TestADeadNodesWorkSoonRunsElsewhere(t *testing.T) {
	if *deathsFlag == 0 {
		t.Skip("it asserts a speed: see scripts/chaos")
	}
	c := newCluster(t, fleet)
	c.StartAll()
	var times []time.Duration
	for death := range *deathsFlag {
		name, victim := fmt.Sprint("web", death), c.Agents[death%fleet]
		c.Commit(harness.Sleeper(name, 2*fleet))
		lost := harness.PerNode(c.AwaitProcesses(name, 2*fleet))[victim.Name]
		if lost == 0 {
			t.Fatalf("%s has no work", victim.Name)
		}
		time.Sleep(time.Duration(death) * 3 * time.Second / time.Duration(*deathsFlag)) // to meet each phase of the renewals

		began := time.Now()
		c.net.set(c.net.cut(victim)...)
		victim.PowerOff()
		for len(c.Processes(name)) < 2*fleet && time.Since(began) < harness.Patience {
			time.Sleep(50 * time.Millisecond)
		}
		times = append(times, time.Since(began).Round(10*time.Millisecond))
		t.Logf("the %d tasks of %s ran elsewhere after %s", lost, victim.Name, times[death])

		c.net.set()
		c.StartAll()
		c.Run("delete", "workload", name)
		c.awaitExactly(nil)
	}
	slices.Sort(times)
	t.Logf("least %s, median %s, most %s; load %s", times[0], times[len(times)/2], slices.Max(times), loadAverage(t))
	if slices.Max(times) > failoverLimit {
		t.Errorf("the limit is %s", failoverLimit)
	}
}

func TestPacketLossMovesNothing(t *testing.T) {
	needLongRun(t)
	c := newCluster(t, fleet)
	c.requireNothingMoves(func() {
		c.net.set(c.net.lose(5))
		time.Sleep(*longFlag)
		dropped := c.net.dropped()
		if t.Log("packets dropped:", dropped); dropped == 0 {
			t.Error("no packet was lost")
		}
	})
}

func TestFullCPUMovesNothing(t *testing.T) {
	needLongRun(t)
	c := newCluster(t, fleet)
	c.requireNothingMoves(func() {
		for range *burnersFlag {
			defer harness.Spawn(t, exec.Command("sh", "-c", "while :; do :; done")).Kill()
		}
		idleBefore, allBefore := cpuTicks(t)
		time.Sleep(*longFlag)
		idle, all := cpuTicks(t)
		share := 100 * float64(idle-idleBefore) / float64(all-allBefore)
		if t.Logf("the CPUs were idle for %.2f%% of the time; load %s", share, loadAverage(t)); share > 1 {
			t.Error("they were not full")
		}
	})
}

// TestAStarvedNodeIsNotDeclaredDead gives an agent so little time that it misses most of gossip's probes.
func TestAStarvedNodeIsNotDeclaredDead(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.requireNothingMoves(func() {
		for range 5 {
			c.Agents[0].Freeze()
			time.Sleep(2 * time.Second)
			c.Agents[0].Thaw()
			time.Sleep(200 * time.Millisecond)
		}
	})
}

// requireNothingMoves starts the cluster with ordinary and exclusive work on every node, and puts it through an ordeal.
func (c *cluster) requireNothingMoves(ordeal func()) {
	t, nodes := c.t, len(c.Agents)
	c.StartAll()
	c.Commit(harness.Workload("web", `command: [sleep, "86400"]`, fmt.Sprint("replicas: ", 2*nodes), "update: {minReady: 0s}"),
		harness.Workload("only", `command: [sleep, "86400"]`, fmt.Sprint("replicas: ", nodes), "update: {minReady: 0s}", "exclusive: true", "placement: {maxPerNode: 1}"))
	wanted := map[string]int{"web": 2 * nodes, "only": nodes}
	c.awaitExactly(wanted)
	before, verdicts, w := harness.PIDs(c.Processes("")), map[api.Liveness]int{}, newCrew(t)
	leaders := []string{c.Leader().Name}
	w.repeat(requestPause, func(ctx context.Context) { c.countVerdicts(ctx, verdicts) })
	w.repeat(time.Second, func(ctx context.Context) {
		if status, err := c.Client.Status(ctx); err == nil && status.Leader != "" {
			leaders = slices.Compact(append(leaders, status.Leader))
		}
	})

	ordeal()
	c.net.set()
	c.awaitExactly(wanted)
	w.stop()
	t.Logf("nodes became suspect %d times and dead %d times; the leader changed %d times", verdicts[api.Suspect], verdicts[api.Dead], len(leaders)-1)
	if after := harness.PIDs(c.Processes("")); !slices.Equal(before, after) || verdicts[api.Dead] > 0 {
		t.Errorf("the processes were %v and are %v\n%s", before, after, c.Run("get", "events"))
	}
}

// countVerdicts counts how often nodes enter each state.
func (c *cluster) countVerdicts(ctx context.Context, counts map[api.Liveness]int) {
	last := map[string]api.Liveness{}
	for event, err := range c.Client.Watch[api.Node](ctx, "", client.ListOptions{}) {
		if node := event.Object; err == nil && node != nil && node.Status.Liveness != last[node.Name] {
			last[node.Name] = node.Status.Liveness
			counts[node.Status.Liveness]++
		}
	}
}

func TestAfterAPartitionHealsThereIsNoOrphanAndNeverASecondSingleton(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	c.StartAll()
	script := c.WriteFile("lock", lockScript)
	c.Commit(harness.Sleeper("web", 4), harness.Workload("only", "command: ["+script+"]", "exclusive: true", "update: {minReady: 0s}"))
	holder := c.Member(c.AwaitProcesses("only", 1)[0].Node())
	stranded := harness.PerNode(c.AwaitProcesses("web", 4))[holder.Name]

	awaitStarts := func(want int) {
		harness.Await(t, "the singleton to start", func() error {
			starts, err := checkStarts(script)
			if harness.Must(t, err); starts != want {
				return fmt.Errorf("it started %d times, not %d", starts, want)
			}
			return nil
		})
	}
	awaitStarts(1)

	// The leader is cut off with it, and still hears its renewals.
	c.net.set(c.net.cut(holder, c.Leader())...)
	awaitStarts(2)
	c.AwaitProcesses("web", 4+stranded)
	c.AwaitProcesses("only", 1, holder.Name)
	c.net.set()
	c.awaitExactly(map[string]int{"web": 4, "only": 1})
	awaitStarts(2)
}

func loadAverage(t *testing.T) string {
	text, err := os.ReadFile("/proc/loadavg")
	harness.Must(t, err)
	return strings.Join(strings.Fields(string(text))[:3], " ")
}

func cpuTicks(t *testing.T) (idle, all uint64) {
	text, err := os.ReadFile("/proc/stat")
	harness.Must(t, err)
	var user, nice, system uint64
	_, err = fmt.Sscanf(string(text), "cpu %d %d %d %d", &user, &nice, &system, &idle)
	harness.Must(t, err)
	return idle, user + nice + system + idle
}
