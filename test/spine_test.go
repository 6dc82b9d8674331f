package test

import (
	"maps"
	"slices"
	"testing"

	"berth.dev/berth/test/harness"
)

func TestCommitDrainAndLoseTheLeader(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 3)

	c.Commit(harness.Sleeper("web", 6), harness.Sleeper("db", 1))
	if all, web := c.Processes(""), harness.PerNode(c.Processes("web")); len(all) != 7 || !maps.Equal(web, map[string]int{"n1": 2, "n2": 2, "n3": 2}) {
		t.Fatalf("after the commit %d processes run, and web's are %v", len(all), web)
	}

	drained := c.Processes("db")[0].Node()
	c.Run("drain", drained)
	if counts := harness.PerNode(c.Processes("")); counts[drained] != 0 || len(c.Processes("")) != 7 {
		t.Fatalf("after the drain of %s the processes are %v", drained, counts)
	}
	web, db := c.Processes("web"), c.Processes("db")

	c.Leader().Kill()
	c.Apply(harness.Sleeper("late", 1))
	c.AwaitProcesses("late", 1, drained)
	requireUndisturbed(t, c, "web", web)
	requireUndisturbed(t, c, "db", db)

	c.Run("delete", "workload", "web")
	if left := c.AwaitProcesses("", 2); !slices.Contains(harness.PIDs(left), db[0].PID) {
		t.Errorf("deleting web ended db's process")
	}
}
