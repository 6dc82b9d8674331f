package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
	"berth.dev/berth/test/manual"
)

// stepsOnMachines splits a block at its empty lines, with each server's loopback address in place of 10.0.0.N.
func stepsOnMachines(t *testing.T, c *harness.Cluster, script string, want int) []string {
	for i, machine := range c.Servers {
		script = strings.ReplaceAll(script, fmt.Sprint("10.0.0.", i+1), ownHost(machine).Address)
	}
	steps := strings.Split(script, "\n\n")
	requireEqual(t, "the steps", len(steps), want)
	return steps
}

// startOn gives a member's command what a machine of its own would: a name, an address and a disk.
func (r *reader) startOn(m *harness.Member, script string) {
	r.start(fmt.Sprintf("export BERTH_NAME=%s BERTH_BIND=%s BERTH_DATA_DIR=%s\n%s", m.Name, m.Address, m.DataDir, script))
}

// TestTheReadmeOnThreeMachines stands a copy in for scp.
func TestTheReadmeOnThreeMachines(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	r, steps := newReader(t, c), stepsOnMachines(t, c, manual.Find(t, "README.md", "scp"), 3)
	r.run(fmt.Sprintf("go() { ln -s %s berth; }; scp() { cp $3 .; }\n%s", harness.Binary, steps[0]), 0)
	for _, m := range c.Servers {
		r.startOn(m, "export BERTH_ALLOW_UNISOLATED_TASKS=true\n"+steps[1])
	}
	c.Client = harness.Connect(t, filepath.Join(r.dir, "cluster/kubeconfig"))
	for _, m := range c.Servers {
		c.AwaitLiveness(m.Name, api.Alive)
	}
	output := r.run(steps[2], 0)
	for _, m := range c.Servers {
		requireLines(t, output, m.Name+" alive\n"+hostOf(m)+":")
	}
}

func TestDeployingByHand(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	r, steps := newReader(t, c), stepsOnMachines(t, c, manual.Find(t, "docs/deploying.md", "berth init"), 4)
	r.run(steps[0]+"\ncp cluster/server.secret cluster/node.token .", 0)
	for _, m := range c.Servers {
		r.startOn(m, steps[1])
	}
	for range 2 {
		r.startOn(c.NewAgent(), steps[2])
	}
	c.Client = harness.Connect(t, filepath.Join(r.dir, "cluster/kubeconfig"))
	for _, m := range c.Agents {
		c.AwaitLiveness(m.Name, api.Alive)
	}
	harness.Await(t, "the quorum to be whole", func() error {
		if status := r.run(steps[3], 0); !strings.Contains(status, "can lose 1 server") {
			return fmt.Errorf("the status is:\n%s", status)
		}
		return nil
	})
	r.run("export BERTH_CONFIG=cluster/kubeconfig\n"+manual.Find(t, "docs/deploying.md", "berth trust"), 0)
	c.AwaitObject("n2", func(n *api.Node) bool { return n.Spec.Trust == api.TrustPinned })
}
