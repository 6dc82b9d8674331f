package test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/test/harness"
	"berth.dev/berth/transport"
)

// These time whole commands, from the start of the process to its exit.

func BenchmarkRun(b *testing.B) {
	c := harness.Start(b, 3, 1)
	for b.Loop() {
		c.Run("run", "true")
	}
}

func BenchmarkLogs(b *testing.B) {
	const size = 80_000_000 // less than a node keeps
	c := harness.Start(b, 3, 1)
	c.Commit(harness.Workload("chatty", "mode: Batch", script(fmt.Sprintf("yes %s | head -c %d", strings.Repeat("x", 99), size))))
	awaitSucceeded(c, "chatty", 1)
	for name, server := range map[string]*harness.Member{"leader": c.Leader(), "follower": c.Followers()[0]} {
		b.Run(name, func(b *testing.B) {
			kubeconfig := server.Kubeconfig()
			b.SetBytes(size)
			for b.Loop() {
				cmd := harness.Command("logs", "--kubeconfig", kubeconfig, "chatty")
				output, err := cmd.StdoutPipe()
				harness.Must(b, err)
				harness.Must(b, cmd.Start())
				read, err := io.Copy(io.Discard, output)
				harness.Must(b, errors.Join(err, cmd.Wait()))
				requireEqual(b, "bytes read", read, size)
			}
		})
	}
}

func BenchmarkRollout200(b *testing.B) {
	c := harness.Start(b, 3, 4)
	release := func(n int) { c.Commit(harness.Sleeper("web", 200, fmt.Sprintf("env: {RELEASE: %d}", n))) }
	release(0)
	for n := 1; b.Loop(); n++ {
		release(n)
	}
}

func benchmarkAtSizes(b *testing.B, body func(b *testing.B, nodes int)) {
	for _, nodes := range []int{10, 10_000} {
		b.Run(fmt.Sprint(nodes, "nodes"), func(b *testing.B) { body(b, nodes) })
	}
}

func simulatedInventory(node int) api.Inventory {
	return api.Inventory{CPU: api.MilliCores(int64(8+node%5*8) * 1000), Memory: api.Bytes(int64(32+node%7*32) << 30)}
}

// BenchmarkSimulate places ten tasks for each node, and explains a workload that does not fit.
func BenchmarkSimulate(b *testing.B) {
	benchmarkAtSizes(b, func(b *testing.B, nodes int) {
		documents := []string{harness.Sleeper("huge", 1, "resources: {memory: 1Ti}")}
		for i := range nodes {
			inventory := simulatedInventory(i)
			documents = append(documents, fmt.Sprintf("{apiVersion: berth.dev/v1, kind: Node, metadata: {name: n%d}, status: {inventory: {cpu: %s, memory: %s}}}", i, inventory.CPU, inventory.Memory))
		}
		for i := range nodes / 10 {
			documents = append(documents, harness.Sleeper(fmt.Sprint("w", i), 100, fmt.Sprintf("resources: {cpu: %dm, memory: %dGi}", 250+i%4*250, 1+i%3)))
		}
		c := harness.New(b, 1)
		file := c.WriteFile("cluster.yaml", strings.Join(documents, "\n---\n"))
		for b.Loop() {
			if out := c.Run("simulate", "-f", file); !strings.HasSuffix(out, " placed, 1 not.\n") {
				b.Fatalf("it ends with %q", out[max(0, len(out)-200):])
			}
		}
	})
}

// BenchmarkWhy needs more open files than nodes (ulimit -Hn).
func BenchmarkWhy(b *testing.B) {
	benchmarkAtSizes(b, func(b *testing.B, nodes int) {
		c := harness.Start(b, 1, 0)
		joinIdleNodes(b, c, nodes)
		c.Apply(harness.Sleeper("huge", 1, "resources: {memory: 1Ti}"))
		for b.Loop() {
			if out := c.Run("why", "huge"); !strings.Contains(out, fmt.Sprintf("%d of %[1]d", nodes)) {
				b.Fatal(out)
			}
		}
	})
}

// idleNode has a real session, and is given nothing to run.
type idleNode struct {
	uplink.Node // the rest is asked only of a node with tasks
	connected   func()
}

func (n idleNode) Assign(*transport.Assignments) { n.connected() }
func (idleNode) Vitals() (load *float64, freeMemory *int64, gpus []api.GPUReading) {
	return nil, nil, nil
}

func joinIdleNodes(b *testing.B, c *harness.Cluster, count int) {
	token, err := transport.ReadToken(c.TokenFile)
	harness.Must(b, err)
	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	joining := make(chan struct{}, 64)
	for i := range count {
		joining <- struct{}{}
		link, err := uplink.Open(uplink.Config{Name: fmt.Sprint("n", i), Token: token, Servers: []string{c.Servers[0].Address}})
		harness.Must(b, err)
		link.SetFacts(api.Facts{Address: "127.0.0.1", Inventory: simulatedInventory(i)})
		running.Go(func() {
			defer link.Close()
			joined := sync.OnceFunc(func() { <-joining })
			defer joined()
			if err := link.Run(b.Context(), idleNode{connected: joined}); err != nil {
				b.Error(err)
			}
		})
	}
	harness.Await(b, "every node to be alive", func() error {
		status, err := c.Client.Status(b.Context())
		if err == nil && status.Nodes[api.Alive] != count {
			return fmt.Errorf("they are %v", status.Nodes)
		}
		return err
	})
}

// BenchmarkCommit times a commit of one new workload from its submission until a client sees it Active.
func BenchmarkCommit(b *testing.B) {
	c := harness.Start(b, 3, 1)
	var times []time.Duration
	for b.Loop() {
		spec := api.WorkloadSpec{Command: []string{"sleep", "600"}, Update: api.Update{MinReady: "0s"}}
		plan := &api.Commit{Spec: api.CommitSpec{Workloads: []api.CommitWorkload{{Name: fmt.Sprint("w", len(times)), Spec: spec}}}}
		began := time.Now()
		commit, err := c.Client.Commit(b.Context(), plan)
		harness.Must(b, err)
		commit, err = c.Client.AwaitCommit(b.Context(), commit, nil)
		harness.Must(b, err)
		times = append(times, time.Since(began))
		requireEqual(b, "the phase", commit.Status.Phase, api.CommitActive)
	}
	reportTimes(b, times)
}

func reportTimes(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(slices.Max(times).Seconds()*1000, "max-ms")
}
