package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/keeper/tasklog"
	"berth.dev/berth/test/harness"
)

const (
	// samplesPerPart is for each third of a run. The first third fills the bounded buffers.
	samplesPerPart = 40
	// ballastBytes makes writes heavy enough to fill the watch window and the Raft log in that time.
	ballastBytes = 24 << 10
)

// TestChurnLeavesResourcesFlat restarts no member, since that would hide a leak.
func TestChurnLeavesResourcesFlat(t *testing.T) {
	needLongRun(t)
	c := newCluster(t, 3)
	for _, node := range c.Agents {
		fillTaskLogs(t, node)
	}
	c.StartAll()
	o, w := newOperator(c, new(history)), newCrew(t)
	o.start(w, 3*time.Second)
	var jobs, writes, failures atomic.Int64
	count := func(successes *atomic.Int64, step func(context.Context) error) func(context.Context) {
		return func(ctx context.Context) {
			if err := step(ctx); err == nil {
				successes.Add(1)
			} else if ctx.Err() == nil {
				failures.Add(1)
				t.Log(err)
			}
		}
	}
	w.repeat(time.Second, count(&jobs, c.runJob))
	w.repeat(200*time.Millisecond, count(&writes, c.passSecret))

	gauges, readings := newGauges(c), map[gauge][]float64{}
	ticks := time.NewTicker(*longFlag / (3 * samplesPerPart))
	for sample := 1; sample <= 3*samplesPerPart; sample++ {
		<-ticks.C
		for g, value := range gauges.read() {
			readings[g] = append(readings[g], value)
		}
		if sample%10 == 0 {
			t.Logf("sample %d: %d jobs so far; s1 has %.0f MiB resident", sample, jobs.Load(), readings[gauge{residentMiB, "s1"}][sample-1])
		}
	}
	w.stop()
	t.Logf("jobs: %d; secrets made and deleted: %d; failed steps: %d", jobs.Load(), writes.Load(), failures.Load())
	if 10*failures.Load() >= min(jobs.Load(), writes.Load()) {
		t.Error("too much of the churn failed")
	}
	t.Logf("%-30s medians of each sixth of the run", "")
	for _, g := range slices.SortedFunc(maps.Keys(readings), gauge.compare) {
		t.Logf("%-30s %8.1f", g, medians(readings[g], 6))
		if !flat(readings[g], slack[g.measure]) {
			t.Errorf("%s grows", g)
		}
	}
	o.finish()
}

// fillTaskLogs gives a node as many logs of ended tasks as it keeps, which this churn would take hours to do.
func fillTaskLogs(t *testing.T, node *harness.Member) {
	harness.Must(t, os.Mkdir(node.DataDir, 0o711))
	store, err := tasklog.Open(taskLogsOf(node), tasklog.DefaultLimits)
	harness.Must(t, err)
	for task := range uint64(tasklog.DefaultLimits.EndedTasks) {
		log := store.Begin(math.MaxUint64-task, 1)
		log.Append([]byte("done\n"))
		log.Close()
	}
}

func taskLogsOf(node *harness.Member) string { return filepath.Join(node.DataDir, "logs") }

func medians(readings []float64, parts int) (each []float64) {
	for part := range slices.Chunk(readings, len(readings)/parts) {
		each = append(each, slices.Sorted(slices.Values(part))[len(part)/2])
	}
	return each
}

// flat compares the last third of the readings with the middle one.
func flat(readings []float64, slack float64) bool {
	thirds := medians(readings, 3)
	return thirds[2] <= 1.05*thirds[1]+slack
}

// runJob takes a job of a new name through its life, in a namespace of a new name, with a client of its own.
func (c *cluster) runJob(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	user, err := client.New(c.Kubeconfig)
	if err != nil {
		return err
	}
	defer user.Close()
	name := newName()
	if _, err := user.Create(ctx, &api.Namespace{Name: name}); err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, user.Delete[api.Namespace](c.t.Context(), "", name, metav1.DeleteOptions{}))
	}()
	// One task in twenty fails at first.
	job := &api.Workload{Name: name, Namespace: name, Spec: api.WorkloadSpec{
		Mode: api.ModeBatch, Replicas: new(int32(2)), Command: []string{"sh", "-c", "seq 1000; test $(($$ % 20)) != 0"},
		Restart: api.Restart{Policy: api.RestartOnFailure, Backoff: api.Backoff{First: "100ms"}},
	}}
	if _, err := user.Create(ctx, job); err != nil {
		return err
	}
	for event, err := range user.Watch[api.Task](ctx, name, client.ListOptions{}) {
		if err != nil {
			return fmt.Errorf("waiting for job %s: %w", name, err)
		}
		if event.Type != client.Synced && event.Object.Status.FinishedAt != nil {
			logs, err := user.Logs(ctx, name, event.Object.Name, api.LogOptions{})
			if err != nil {
				return err
			}
			defer logs.Close()
			_, err = io.Copy(io.Discard, logs)
			return err
		}
	}
	return nil
}

func (c *cluster) passSecret(ctx context.Context) error {
	secret := &api.Secret{Name: newName(), Data: map[string][]byte{"ballast": make([]byte, ballastBytes)}}
	if _, err := c.Client.Create(ctx, secret); err != nil {
		return err
	}
	return c.Client.Delete[api.Secret](ctx, "", secret.Name, metav1.DeleteOptions{})
}

var namesMade atomic.Int64

func newName() string { return "x" + strconv.FormatInt(namesMade.Add(1), 10) }
