package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

const servers = 3

// cluster is three servers and some nodes, all on default settings, each on a host of its own.
type cluster struct {
	*harness.Cluster
	t    *testing.T
	net  *network
	seed uint64
}

// newCluster starts nothing.
func newCluster(t *testing.T, nodes int) *cluster {
	t.Helper()
	c := &cluster{t: t, net: newNetwork(t), seed: cmp.Or(*seedFlag, rand.Uint64())}
	var addresses []string
	for host := range servers {
		addresses = append(addresses, c.net.address(1+host))
	}
	c.Cluster = harness.NewAt(t, addresses)
	for range nodes {
		c.NewAgent()
	}
	for _, m := range c.members() {
		c.net.attach(m)
	}
	return c
}

func (c *cluster) members() []*harness.Member { return slices.Concat(c.Servers, c.Agents) }

// random gives each user a sequence of its own.
func (c *cluster) random(user int) *rand.Rand { return rand.New(rand.NewPCG(c.seed, uint64(user))) }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// crew is the goroutines of a load.
type crew struct {
	ctx   context.Context
	end   context.CancelFunc
	group sync.WaitGroup
}

func newCrew(t *testing.T) *crew {
	w := new(crew)
	w.ctx, w.end = context.WithCancel(t.Context())
	t.Cleanup(w.stop)
	return w
}

// repeat calls step, with a pause after each call, until the crew stops.
func (w *crew) repeat(pause time.Duration, step func(context.Context)) {
	w.group.Go(func() {
		for w.ctx.Err() == nil {
			step(w.ctx)
			sleep(w.ctx, pause)
		}
	})
}

func (w *crew) stop() {
	w.end()
	w.group.Wait()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// awaitExactly waits until the kernel and the cluster agree on the tasks, and each workload has the processes that it wants.
func (c *cluster) awaitExactly(wanted map[string]int) {
	c.t.Helper()
	harness.Await(c.t, "exactly the wanted processes", func() error {
		tasks, err := c.Client.List[api.Task](c.t.Context(), "", client.ListOptions{})
		if err != nil {
			return err
		}
		var recorded, running []string
		counts := map[string]int{}
		for _, task := range tasks.Items {
			if task.Status.FinishedAt == nil {
				recorded = append(recorded, task.Name+" on "+task.Spec.Node)
			}
		}
		for _, process := range c.Processes("") {
			running = append(running, process.Env["BERTH_TASK"]+" on "+process.Node())
			counts[process.Env["BERTH_WORKLOAD"]]++
		}
		slices.Sort(recorded)
		slices.Sort(running)
		if !slices.Equal(recorded, running) || fmt.Sprint(counts) != fmt.Sprint(wanted) {
			return fmt.Errorf("wanted %v; the tasks are %q, and the processes %q", wanted, recorded, running)
		}
		return nil
	})
}

// lockScript is an exclusive workload's program. It notes each start, and whether another copy held the lock of its index.
const lockScript = `#!/bin/sh
exec 9>>"$0.lock$BERTH_INDEX"
flock -n 9 && lock=alone || lock=overlapping
echo "$BERTH_INDEX $BERTH_FENCING_TOKEN $BERTH_NODE $lock" >>"$0.starts"
echo started
exec sleep 86400
`

// checkStarts reads what a lockScript has noted.
func checkStarts(script string) (starts int, err error) {
	text, _ := os.ReadFile(script + ".starts") // missing until the first start
	tokens := map[int]uint64{}
	for line := range strings.Lines(string(text)) {
		var index int
		var token uint64
		var node, lock string
		if _, scanErr := fmt.Sscan(line, &index, &token, &node, &lock); scanErr != nil || lock != "alone" || token < tokens[index] {
			err = errors.Join(err, fmt.Errorf("an exclusive task started beside another, or after a later one: %q", line))
		}
		tokens[index] = token
		starts++
	}
	return starts, err
}
