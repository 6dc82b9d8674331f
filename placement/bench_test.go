package placement

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/api"
)

const (
	fleetSize      = 10_000
	fleetWorkloads = 5_000
	fleetReplicas  = 200
)

var fleetModels = []string{"T4", "A10", "A100", "H100"}

// fleet makes nodes of which no two are alike. A quarter have GPUs.
func fleet(rng *rand.Rand) (nodes []*api.Node) {
	for i := range fleetSize {
		n := &api.Node{Spec: api.NodeSpec{Trust: api.TrustPaired}, Status: api.NodeStatus{Liveness: api.Alive}}
		n.Name = fmt.Sprint("n", i)
		n.Labels = map[string]string{"zone": fmt.Sprint("z", i%5), "disk": pick(rng, "ssd", "hdd")}
		n.Status.Address, n.Status.Load = fmt.Sprintf("10.0.%d.%d", i/256, i%256), new(rng.Float64())
		inventory := &n.Status.Inventory
		inventory.CPU, inventory.Memory = api.MilliCores(32_000+rng.Int64N(96_000)), api.Bytes((64<<10+rng.Int64N(448<<10))<<20)
		if i%4 == 0 {
			model := pick(rng, fleetModels...)
			for index := range pick[int32](rng, 2, 4, 8) {
				inventory.GPUs = append(inventory.GPUs, api.GPU{Index: index, Model: model, Memory: "24Gi"})
			}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// fleetSpec asks for its own amounts, and now and then for a rule, a port or a strategy.
func fleetSpec(rng *rand.Rand, gpu bool) *api.WorkloadSpec {
	spec := &api.WorkloadSpec{Resources: api.ResourceRequest{
		CPU: api.MilliCores(50 + rng.Int64N(700)), Memory: api.Bytes((64 + rng.Int64N(2500)) << 20),
	}}
	if gpu {
		spec.Resources.GPU = &api.GPURequest{Share: new(pick(rng, 0.1, 0.25, 0.5, 1))}
		if rng.IntN(4) == 0 {
			spec.Resources.GPU.Models = []string{pick(rng, fleetModels...)}
		}
	}
	switch rng.IntN(10) {
	case 0:
		spec.Placement.NodeSelector = "disk=ssd"
	case 1:
		spec.Placement.SpreadBy = "zone"
	case 2:
		spec.Placement.Strategy = api.Pack
	case 3:
		spec.Placement.MaxPerNode = 1
	case 4:
		spec.Resources.Ports = []api.Port{{Name: "http"}}
	}
	return spec
}

// fleetWork fills about half of the fleet's CPU, memory and GPUs.
func fleetWork(rng *rand.Rand) (work []Demand) {
	for i := range fleetWorkloads {
		work = append(work, demand(NewRequest("default", fmt.Sprint("w", i), fleetSpec(rng, i%80 == 0)), fleetReplicas))
	}
	return work
}

func fillFleet(b *testing.B, nodes []*api.Node, work []Demand) *Engine {
	e := newEngine(nodes...)
	for _, d := range work {
		if placed := e.Place(d, noon); len(placed) != fleetReplicas {
			b.Fatalf("%s: placed %d", d.Key, len(placed))
		}
	}
	return e
}

func halfFullFleet(b *testing.B) (*Engine, *rand.Rand) {
	rng := rand.New(rand.NewPCG(1, 1))
	return fillFleet(b, fleet(rng), fleetWork(rng)), rng
}

func BenchmarkMillionTasks(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 1))
	nodes, work := fleet(rng), fleetWork(rng)
	var e *Engine
	for b.Loop() {
		e = fillFleet(b, nodes, work)
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc>>20), "MiB-live")
	runtime.KeepAlive(e)
}

// BenchmarkLoneTask places one task, and takes it away again outside the timing.
func BenchmarkLoneTask(b *testing.B) {
	e, rng := halfFullFleet(b)
	for _, c := range []struct {
		name   string
		gpu    bool
		shapes int
	}{{"plain", false, 10_000}, {"gpu", true, 150}, {"gpu-new-shape", true, 10_000}} {
		var work []Demand
		for i := range c.shapes {
			work = append(work, demand(NewRequest("lone", fmt.Sprint("w", i), fleetSpec(rng, c.gpu)), 1))
		}
		b.Run(c.name, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				start := time.Now()
				placed := e.Place(work[len(times)%len(work)], noon)
				times = append(times, time.Since(start))
				e.Remove(placed[0])
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2])/1e3, "µs-median")
			b.ReportMetric(float64(times[len(times)*99/100])/1e3, "µs-p99")
		})
	}
}

// BenchmarkWaiting has 100,000 demands, no two alike, that fit nowhere.
func BenchmarkWaiting(b *testing.B) {
	e, _ := halfFullFleet(b)
	for i := range int64(100_000) {
		spec := &api.WorkloadSpec{Resources: api.ResourceRequest{CPU: api.MilliCores(200_000 + i), Memory: api.Bytes((1 + i) << 20)}}
		e.Want(demand(NewRequest("waiting", fmt.Sprint("w", i), spec), 1))
	}
	for e.Pending() {
		e.Schedule(noon, 1000)
	}
	lone := demand(newRequest("lone", "resources: {cpu: 100m}"), 1)
	for _, c := range []struct {
		name  string
		event func(i int64)
	}{
		{"nothing", func(int64) {}},
		{"vitals", func(i int64) { e.SetVitals("n1", Vitals{Load: new(0.5), FreeMemory: new(8<<30 + i%2<<20)}) }},
		{"a-task-comes-and-goes", func(int64) { e.Remove(e.Place(lone, noon)[0]) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for i := int64(0); b.Loop(); i++ {
				if c.event(i); len(e.Schedule(noon, 1000)) > 0 {
					b.Fatal("waiting work was tried again")
				}
			}
		})
	}
}

func BenchmarkExplain(b *testing.B) {
	e, _ := halfFullFleet(b)
	d := demand(newRequest("large", "resources: {cpu: 200}"), 1)
	for b.Loop() {
		e.Explain(d, noon)
	}
}
