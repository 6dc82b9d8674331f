package planner

import (
	"testing"

	"berth.dev/berth/api"
)

// Index 0 is held on n1, where the old task of index 2 still runs, and minAvailable keeps that until index 0 is ready.
func TestAnEmptyIndexTakesTheRoomHeldForOneThatCannotStopYet(t *testing.T) {
	w := newWorld(t, 4, 4)
	spec := service(3, "a")
	spec.Exclusive = true
	w.apply("web", spec)
	w.run()
	w.want("web", "0:n1:a", "1:n2:a", "2:n1:a")
	w.addNode("n3", api.Inventory{CPU: "4"})
	w.drain(false, "n1")
	w.plan()
	w.uncordon("n1")
	w.want("web", "0:n1:a!", "1:n2:a", "2:n1:a")

	spec.Command, spec.Placement.MaxPerNode = []string{"b"}, 1
	w.commit("spread", specs{"web": spec})
	w.plan()
	w.giveReceipts()
	w.plan()
	w.keeps("web", 2, 3)
	w.run()
	w.wantCommit("spread", string(api.CommitActive), "")
}
