package test

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

func TestANodeJoinsThroughAnotherAgent(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	late := c.NewAgent("--label", "zone=b")
	late.Join = []string{c.Agents[0].Address}
	late.Start()
	node := c.AwaitLiveness(late.Name, api.Alive)
	if inventory := node.Status.Inventory; node.Spec.Trust != api.TrustPaired || inventory.CPU == "" || inventory.Memory == "" {
		t.Errorf("the node is %+v", node)
	}
	c.Commit(harness.Sleeper("zoned", 2, `placement: {nodeSelector: "zone=b"}`))
	c.AwaitProcesses("zoned", 2, "n1")
}

func TestADeadNodesTasksAreReplacedAndEndWhenItReturns(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 2)
	c.Commit(harness.Sleeper("web", 2))
	lost := c.Agents[0]
	lost.Kill()
	c.AwaitLiveness(lost.Name, api.Dead)
	kept := slices.DeleteFunc(c.AwaitProcesses("web", 3), func(r harness.Running) bool { return r.Node() == lost.Name })

	lost.Start()
	c.AwaitProcesses("web", 2, lost.Name)
	requireUndisturbed(t, c, "web", kept)
}

func TestAnAgentRestartsUnderItsTasksAndRereadsItsInventory(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 0)
	agent := c.AddAgent("--inventory", c.WriteFile("inventory.yaml", "capacity: 1"))
	c.Commit(harness.Sleeper("first", 1, "resources: {capacity: 1}"))
	before := c.Processes("first")
	agent.Restart()
	c.Apply(harness.Sleeper("free", 1))
	c.AwaitProcesses("free", 1)

	c.Apply(harness.Sleeper("second", 1, "resources: {capacity: 1}"))
	c.WriteFile("inventory.yaml", "capacity: 2")
	agent.Signal(syscall.SIGHUP)
	c.AwaitProcesses("second", 1)
	requireUndisturbed(t, c, "first", before)
}

func runTasks(servers ...*harness.Member) {
	for _, server := range servers {
		server.Args = append(server.Args, "--run-tasks")
		if os.Geteuid() != 0 {
			server.Args = append(server.Args, "--allow-unisolated-tasks")
		}
	}
}

func TestALeaderThatRanTasksIsLostAndComesBackEmpty(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	runTasks(c.Servers...)
	c.StartAll()
	c.Commit(harness.Sleeper("web", 3, "placement: {minTrust: pinned}"))
	leader := c.Leader()
	if counts := harness.PerNode(c.Processes("web")); counts[leader.Name] != 1 {
		t.Fatalf("the processes are %v", counts)
	}
	leader.Wipe()
	c.AwaitProcesses("web", 3, leader.Name)

	leader.Start()
	leader.AwaitOutput("berth delete node " + leader.Name)
	c.AwaitQuorum()
	c.Run("delete", "node", leader.Name)
	c.AwaitLiveness(leader.Name, api.Alive)
}
