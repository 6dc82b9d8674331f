package placement

import (
	"fmt"
	"testing"
)

func TestSmallJobsShareOneGPU(t *testing.T) {
	const inventory = "cpu: 32, gpus: [{index: 0}, {index: 1}]"
	for _, shares := range [][]float64{{0.25, 0.25, 0.25, 0.25}, {0.5, 0.1, 0.3, 0.1}, {0.1, 0.3, 0.2, 0.4}, {0.3, 0.45, 0.2}} {
		e := newEngine(newNode("a", inventory), newNode("b", inventory))
		for i, share := range shares {
			c := place(e, fmt.Sprint("w", i), fmt.Sprintf("resources: {cpu: 1, gpu: {share: %v}}", share), 1)[0]
			equal(t, fmt.Sprint(shares, i), fmt.Sprint(c.Node, c.Binding.GPUs), "a[0]")
		}
	}
}

func TestCPUIsLeftForFreeGPUs(t *testing.T) {
	e := newEngine(newNode("a", "cpu: 16, gpus: [{index: 0}, {index: 1}]"), newNode("b", "cpu: 32, gpus: [{index: 0}, {index: 1}]"))
	e.Add(Claim{Node: "elsewhere", Request: newRequest("usual", "resources: {cpu: 8, gpu: {}}")})
	equal(t, "a task with much CPU", nodesOf(place(e, "w", "resources: {cpu: 14, gpu: {}}", 1)), "b")
}

func TestAWantedModelIsSpared(t *testing.T) {
	e := newEngine(newNode("a", "gpus: [{index: 0, model: A100}, {index: 1, model: A100}]"), newNode("b", "gpus: [{index: 0, model: T4}]"))
	place(e, "choosy", "resources: {gpu: {models: [A100]}}", 1)
	equal(t, "a task that takes any", nodesOf(place(e, "w", "resources: {gpu: {}}", 1)), "b")
}

func TestATrialLeavesNoTrace(t *testing.T) {
	e := newEngine(newNode("n", "memory: 8Gi, gpus: [{index: 0}]", "status: {freeMemory: 6Gi}"))
	const spec = "resources: {memory: 4Gi, gpu: {}, ports: [{name: p}]}"
	running := place(e, "w", spec, 1)[0]
	e.Want(demand(newRequest("waiting", spec), 1))
	settle(e)
	before, requests := fmt.Sprint(dump(e)), e.mix.requests
	e.Trial(func() {
		e.Remove(running)
		equal(t, "placed in the trial", len(place(e, "v", spec, 1)), 1)
		e.Add(Claim{Node: "unknown", Request: running.Request})
	})
	equal(t, "state", fmt.Sprint(dump(e)), before)
	equal(t, "requests seen", e.mix.requests, requests)
	equal(t, "pending", e.Pending(), false)
}
