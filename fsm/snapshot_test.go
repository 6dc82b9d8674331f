package fsm

import (
	"io"
	"slices"
	"testing"
)

// Garbage would start a collection, and with a core taken by the snapshot, every request would have to help with that.
func TestASnapshotAllocatesNothingForEachTask(t *testing.T) {
	const tasks = 1000
	c := newCluster(t, "n1")
	small := spec(tasks, "a")
	small.Resources.CPU = ""
	c.put(workload("web", small))
	c.start("web", slices.Repeat([]string{"n1"}, tasks)...)
	c.report(running, c.tasks("web")...)
	allocations := testing.AllocsPerRun(1, func() {
		if err := c.View().WriteSnapshot(io.Discard); err != nil {
			t.Fatal(err)
		}
	})
	if live := c.View().LiveTaskCount(); live != tasks || allocations > tasks/2 {
		t.Errorf("%v allocations for %d tasks", allocations, live)
	}
}
