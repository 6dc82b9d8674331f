package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// settle schedules until nothing is pending, and lists the new claims as key:node.
func settle(e *Engine) string {
	var placed []string
	for e.Pending() {
		for _, outcome := range e.Schedule(noon, 100) {
			for _, c := range outcome.Placed {
				placed = append(placed, outcome.Key+":"+c.Node)
			}
		}
	}
	return strings.Join(placed, " ")
}

// want queues a demand behind all that are waiting.
func want(e *Engine, name, spec string, replicas int) Demand {
	d := demand(newRequest(name, spec), replicas)
	d.Since = noon.Add(-time.Hour)
	for _, w := range e.queue.waiters {
		if !w.Since.Before(d.Since) {
			d.Since = w.Since.Add(time.Second)
		}
	}
	e.Want(d)
	return d
}

func batch(cores int) string { return fmt.Sprintf("mode: Batch, resources: {cpu: %d}", cores) }

func TestPriorityThenAge(t *testing.T) {
	e := newEngine(newNode("n", "cpu: 3"))
	want(e, "old", "resources: {cpu: 1}", 1)
	want(e, "large", "resources: {cpu: 9}", 1)
	want(e, "new", "resources: {cpu: 1}", 1)
	want(e, "late", "resources: {cpu: 1}", 1)
	want(e, "urgent", "priority: 1, resources: {cpu: 1}", 1)
	equal(t, "placed", settle(e), "urgent:n old:n new:n")
}

func TestSmallWorkPassesButDoesNotStarve(t *testing.T) {
	e := newEngine(newNode("n", "cpu: 4"))
	running := place(e, "first", batch(1), 3)
	want(e, "large", batch(4), 1)
	want(e, "service", "resources: {cpu: 1}", 1)
	small := want(e, "small", batch(1), 100)
	equal(t, "the room that was free goes to work that will finish", settle(e), "small:n")
	want(e, "other", "", 1)
	equal(t, "work that needs none of it", settle(e), "other:n")
	for _, c := range running {
		e.Remove(c)
		equal(t, "freed room is kept", settle(e)+nodesOf(place(e, "direct", batch(1), 1)), "")
	}
	equal(t, "note", e.Explain(small, noon).Note, "the room on n is kept for large, which is ahead in the queue")
	e.Remove(Claim{Node: "n", Request: small.Request})
	equal(t, "at last", settle(e), "large:n")
}

func TestRoomIsKeptOnAsFewNodesAsNeeded(t *testing.T) {
	e := newEngine(newNode("a", "cpu: 2"), newNode("b", "cpu: 2"))
	running := place(e, "first", batch(1), 4)
	want(e, "large", batch(2), 1)
	want(e, "small", batch(1), 10)
	settle(e)
	e.Remove(running[0])
	e.Remove(running[1])
	equal(t, "one node is kept", settle(e), "small:b")
	e.Withdraw("large")
	equal(t, "until the demand goes", settle(e), "small:a")
}

func TestNothingIsKeptForWorkThatCouldNeverFit(t *testing.T) {
	e := newEngine(newNode("n", "cpu: 4"))
	service := place(e, "service", "resources: {cpu: 1}", 1)
	running := place(e, "first", batch(1), 3)
	want(e, "large", batch(4), 1)
	want(e, "small", batch(1), 10)
	settle(e)
	e.Remove(running[0])
	equal(t, "while the service stays", settle(e), "small:n")
	e.Remove(service[0])
	settle(e)
	e.Remove(running[1])
	equal(t, "once it has gone", settle(e), "")
}

func TestAGangIsNotStarved(t *testing.T) {
	const gpus, one = "gpus: [{index: 0}, {index: 1}]", "mode: Batch, resources: {gpu: {}}"
	e := newEngine(newNode("a", gpus), newNode("b", gpus))
	running := place(e, "first", one, 4)
	want(e, "gang", one+", placement: {gang: true}", 4)
	want(e, "small", one, 10)
	for _, c := range running {
		equal(t, "before all four are free", settle(e), "")
		e.Remove(c)
	}
	equal(t, "then", settle(e), "gang:a gang:a gang:b gang:b")
}

func TestTwoGangsDoNotSplitTheRoom(t *testing.T) {
	e := newEngine(newNode("a", "cpu: 3"), newNode("b", "cpu: 3"))
	const gang = "resources: {cpu: 1}, placement: {gang: true}"
	want(e, "first", gang, 4)
	want(e, "second", gang, 4)
	outcomes := e.Schedule(noon, 1)
	equal(t, "a gang outruns the limit", len(outcomes[0].Placed), 4)
	equal(t, "the other waits", fmt.Sprint(e.Schedule(noon, 100)), "[{second [] 4}]")
	equal(t, "and holds nothing", len(place(e, "small", "resources: {cpu: 1}", 2)), 2)
}

func TestAPortIsFreeOnlyOnceItsTaskHasGone(t *testing.T) {
	e := newEngine(newNode("n", ""))
	const spec = "resources: {ports: [{name: http, port: 80}]}"
	old := place(e, "w", spec, 1)[0]
	d := Demand{Key: "w", Request: newRequest("w", spec), Slots: []Slot{{Replaces: &old}}}
	e.Want(d)
	equal(t, "beside the old task", settle(e), "")
	e.Trial(func() {
		e.Remove(old)
		equal(t, "in its place", nodesOf(e.Place(d, noon)), "n")
	})
	equal(t, "after the trial", settle(e), "")
	e.Remove(old)
	equal(t, "after it", settle(e), "w:n")
}

func TestOnlyAnEventThatHelpsCausesARetry(t *testing.T) {
	e := newEngine(newNode("n", "cpu: 4, memory: 64Gi", "status: {freeMemory: 1Gi}"))
	d := want(e, "w", "resources: {memory: 4Gi}", 1)
	equal(t, "first outcome", fmt.Sprint(e.Schedule(noon, 1)), "[{w [] 1}]")
	e.Want(d)
	e.SetVitals("n", Vitals{FreeMemory: new(int64(5 << 30)), PendingMemory: 2 << 30})
	e.SetNode(newNode("small", "memory: 1Gi"))
	e.Remove(place(e, "other", "resources: {cpu: 1}", 1)[0])
	e.SetVitals("n", Vitals{FreeMemory: new(int64(5 << 30)), FactsExpireAt: noon})
	equal(t, "outcomes", len(e.Schedule(noon, 100)), 0)
	e.SetVitals("n", Vitals{FreeMemory: new(int64(5 << 30)), FactsExpireAt: noon.Add(time.Minute)})
	equal(t, "with fresh facts", settle(e), "w:n")

	want(e, "gang", "resources: {memory: 1Gi}, placement: {gang: true}", 4)
	equal(t, "a gang", settle(e), "")
	e.SetVitals("n", Vitals{FreeMemory: new(int64(3 << 30))})
	equal(t, "with more memory", strings.Count(settle(e), "gang"), 4)
}

func TestShortTasksDoNotPileUpPendingMemory(t *testing.T) {
	e := newEngine(newNode("n", "memory: 64Gi", "status: {freeMemory: 1Gi}"))
	for range 3 {
		placed := place(e, "w", "resources: {memory: 1Gi}", 2)
		equal(t, "placed", len(placed), 1)
		e.Remove(placed[0])
	}
}
