package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the leader, the servers and anything that is wrong",
		Example: "  berth status\n  berth status -o json",
		Args: func(cmd *cobra.Command, args []string) error {
			if err := noArguments(cmd, args); err != nil {
				return fmt.Errorf("%w\nIt shows the whole cluster; `berth describe workload NAME` shows one workload", err)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withClient(func(c *client.Client) error {
				status, err := c.Status(cmd.Context())
				if err != nil {
					return err
				}
				if a.structured() {
					return a.printData(status)
				}
				return a.printStatus(status)
			})
		},
	}
}

func (a *app) printStatus(status *api.ClusterStatus) error {
	var nodes []string
	for _, liveness := range []api.Liveness{api.Alive, api.Suspect, api.Dead, api.Unknown} {
		if n := status.Nodes[liveness]; n > 0 || liveness == api.Alive {
			nodes = append(nodes, fmt.Sprint(n, " ", liveness))
		}
	}
	t := newTable(a.stdout)
	t.row("Cluster:", cmp.Or(status.ClusterID, "not formed yet"))
	if status.Epoch != 0 {
		t.row("Epoch:", fmt.Sprintf("%d (restored or recovered at %s)", status.Epoch, time.Unix(int64(status.Epoch), 0).UTC().Format(time.RFC3339)))
	}
	if status.Leader == "" {
		t.row("Leader:", "none")
	} else {
		t.row("Leader:", status.Leader)
		t.row("Quorum:", "can lose "+count(status.FailureTolerance, "server"))
	}
	t.row("Nodes:", strings.Join(nodes, ", "))
	t.row("Work:", count(status.Workloads, "workload")+", "+count(status.Tasks, "task"))
	t.row()
	t.row("SERVER", "ADDRESS", "ROLE", "HEALTH", "LAG")
	for _, server := range status.Servers {
		role, health, lag := "non-voter", "unhealthy", "unknown"
		if server.Name == status.Leader && server.Healthy {
			role = "leader"
		} else if server.Voter {
			role = "voter"
		}
		if server.Healthy {
			health, lag = "healthy", fmt.Sprint(server.Lag)
		}
		t.row(server.Name, server.Address, role, health, lag)
	}
	for _, warning := range status.Warnings {
		t.row()
		t.row("Warning: " + warning)
	}
	return t.Flush()
}
