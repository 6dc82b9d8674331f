package planner

import (
	"fmt"
	"testing"

	"berth.dev/berth/api"
)

func TestANewLeaderPlacesNewWorkFirstAndStillLooksAtAll(t *testing.T) {
	w := newWorld(t, 4, 4)
	w.apply("moved", on("n1", service(1, "a")))
	idle := service(0, "a")
	for i := range roundSize + 1 {
		w.apply(fmt.Sprint("idle-", i), idle)
	}
	w.run()
	w.drain(true, "n1")

	w.elect()
	w.apply("new", service(1, "a"))
	w.round(func() {})
	if placed, moved := w.live("new"), w.live("moved"); len(placed) != 1 || moved[0].Stop != "" {
		t.Fatalf("after one round, new has %d tasks, and the last workload at rest has %+v", len(placed), moved[0])
	}
	w.run()
	w.wantDrain("n1", api.Drained, "")
}
