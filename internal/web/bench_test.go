package web

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apitest"
	"berth.dev/berth/test/browser"
)

const (
	largeNodes     = 5000
	largeWorkloads = 500
	// A rollout replaces stepTasks in each stepTime: 1,000 tasks a second.
	stepTasks = 50
	stepTime  = 50 * time.Millisecond
)

// newLargeFixture has 5,000 nodes and 100,000 tasks. Every measured figure changes at each reading.
func newLargeFixture(b *testing.B) *fixture {
	f := newFixture(b, apitest.Admin)
	f.populate(largeNodes, largeWorkloads)
	f.Measured = func(node *api.NodeUsage) {
		node.Load, node.FreeMemory = new(rand.Float64()), new(rand.Int64N(node.Memory.Total))
		for i := range node.GPUs {
			node.GPUs[i].Utilization, node.GPUs[i].UsedMemory = api.GPUReading{BusyPercent: new(uint8(rand.N(101))), UsedMiB: new(rand.Uint32N(20_000))}.Use()
		}
	}
	return f
}

// BenchmarkFirstView times from opening a link to the whole overview.
func BenchmarkFirstView(b *testing.B) {
	f, tab := newLargeFixture(b), browser.Start(b)
	for b.Loop() {
		tab.Open(f.Link(&url.URL{Path: "/"}))
		tab.Await(overviewDrawn)
		tab.See(".stat", "100,000")
	}
}

const rowsDrawn = `document.querySelectorAll("tbody tr").length === `

// watchFrames notes the time between frames, the tasks of over 50 ms, and how often the page changes.
const watchFrames = `(() => {
	window.seen = { frames: [], longTasks: 0, changes: 0 };
	const frame = (last) => requestAnimationFrame((now) => (last && seen.frames.push(now - last), frame(now)));
	frame();
	new PerformanceObserver((list) => (seen.longTasks += list.getEntries().length)).observe({ type: "longtask" });
	new MutationObserver(() => seen.changes++).observe(document.querySelector("main"), { subtree: true, characterData: true, attributes: true });
})()`

// BenchmarkRollout reports a page's frames while tasks are replaced. An operation is one workload's rollout, of 0.2 s.
func BenchmarkRollout(b *testing.B) {
	f, tab := newLargeFixture(b), browser.Start(b)
	for _, page := range []struct {
		name, address, drawn string
		// rolled is how many workloads take turns.
		rolled int
	}{
		{"overview", "/", overviewDrawn, largeWorkloads},
		{"GPUs", "/nodes?colour=gpu&figures=measured", `document.querySelector("canvas")`, largeWorkloads},
		{"workloads", "/workloads", rowsDrawn + "50", largeWorkloads},
		{"one workload", "/workloads/default/app-0", rowsDrawn + "50", 1},
		{"500 rows", "/workloads?rows=800", rowsDrawn + "500", largeWorkloads},
	} {
		b.Run(page.name, func(b *testing.B) {
			address, _ := url.Parse(page.address)
			tab.Open(f.Link(address))
			tab.Await(page.drawn)
			tab.Eval(watchFrames)
			pace := time.Tick(stepTime)
			for i := 0; b.Loop(); i++ {
				f.roll(fmt.Sprint("app-", i%page.rolled), pace)
			}
			reportFrames(b, tab.Eval("JSON.stringify(seen)"))
		})
	}
}

func reportFrames(b *testing.B, text string) {
	var seen struct {
		Frames             []float64
		LongTasks, Changes float64
	}
	if err := json.Unmarshal([]byte(text), &seen); err != nil || len(seen.Frames) == 0 {
		b.Fatalf("the page saw no frame: %v", err)
	}
	slices.Sort(seen.Frames)
	b.ReportMetric(float64(len(seen.Frames))/b.Elapsed().Seconds(), "frames/s")
	b.ReportMetric(seen.Frames[len(seen.Frames)*99/100], "p99-ms/frame")
	b.ReportMetric(slices.Max(seen.Frames), "max-ms/frame")
	b.ReportMetric(seen.LongTasks, "long-tasks")
	b.ReportMetric(seen.Changes/b.Elapsed().Seconds(), "updates/s")
}

// roll gives a workload a new spec, and replaces each task, as the leader and the nodes would.
func (f *fixture) roll(name string, pace <-chan time.Time) {
	old := slices.Collect(f.State().View().TasksOf(api.DefaultNamespace, name))
	if err := f.client.Restart(f.t.Context(), api.DefaultNamespace, name); err != nil {
		f.t.Fatal(err)
	}
	w := f.State().View().Workload(api.Key(api.DefaultNamespace, name))
	apply := func(plan fsm.WorkloadPlan) {
		plan.Key, plan.UID, plan.Generation = w.Key(), w.Meta.UID, w.Meta.Generation
		f.Apply(&fsm.Command{Plan: &fsm.Plan{Workloads: []fsm.WorkloadPlan{plan}}})
	}
	about := corev1.ObjectReference{Kind: string(api.KindWorkload), Namespace: api.DefaultNamespace, Name: name}
	for step := range slices.Chunk(old, stepTasks) {
		var stop, start fsm.WorkloadPlan
		var ended []fsm.Report
		for _, task := range step {
			stop.Stops = append(stop.Stops, fsm.Stop{Task: task.ID, Reason: api.StopUpdated})
			state := api.TaskState{Generation: task.Generation + 1, Attempt: 1, Phase: api.PhaseCanceled, Finished: true, Outcome: &api.Outcome{}}
			ended = append(ended, fsm.Report{Node: task.Node, Task: task.ID, State: state})
			start.Forget = append(start.Forget, task.ID)
			start.Starts = append(start.Starts, fsm.Start{Index: task.Index, Node: task.Node})
			f.Events().Record(time.Now(), about, corev1.EventTypeNormal, "Stopping", fmt.Sprint("stopping task ", task.ID))
		}
		apply(stop)
		f.Apply(&fsm.Command{Reports: ended})
		apply(start)
		<-pace
		for task := range f.State().View().TasksOf(api.DefaultNamespace, name) {
			if !task.State.Ready {
				f.Ready(task)
			}
		}
	}
}
