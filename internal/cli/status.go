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
		Args:    cobra.NoArgs,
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
		role, health := "non-voter", "unhealthy"
		if server.Name == status.Leader && server.Healthy {
			role = "leader"
		} else if server.Voter {
			role = "voter"
		}
		if server.Healthy {
			health = "healthy"
		}
		t.row(server.Name, server.Address, role, health, server.Lag)
	}
	for _, warning := range status.Warnings {
		t.row()
		t.row("Warning: " + warning)
	}
	return t.Flush()
}

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "history",
		Short:   "List the changes to a namespace's workloads, oldest first",
		Example: "  berth history -n prod",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withClient(func(c *client.Client) error {
				links, err := c.History(cmd.Context(), a.namespace())
				switch {
				case err != nil:
					return err
				case a.structured():
					return a.printData(itemsOf(links.Items))
				case len(links.Items) == 0:
					a.progressf("Nothing has changed in namespace %s yet.", a.namespace())
					return nil
				}
				t := newTable(a.stdout)
				t.row("VERSION", "TIME", "USER", "COMMIT", "CHANGES")
				for _, link := range links.Items {
					t.row(link.Version, link.Time.UTC().Format(time.RFC3339), link.User, cmp.Or(link.Commit, "-"), a.listChanges(link.Changes))
				}
				return t.Flush()
			})
		},
	}
}

// listChanges names the first few, and with -o wide all.
func (a *app) listChanges(changes []api.Change) string {
	const few = 5
	var texts []string
	for i, change := range changes {
		if i == few && a.output != formatWide {
			texts = append(texts, fmt.Sprintf("and %d more", len(changes)-few))
			break
		}
		texts = append(texts, string(change.Action)+" "+change.Workload)
	}
	return cmp.Or(strings.Join(texts, ", "), "none")
}
