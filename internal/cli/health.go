//go:build linux

package cli

import (
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/health"
)

func (a *app) healthCommand() *cobra.Command {
	return inDataDir(&cobra.Command{
		Use:   "health --data-dir DIR",
		Short: "Check the server or agent on this machine",
		Long: `Exits 0 if a server is a voter with a leader and room on its disk, or an agent has its orders
from a leader. It needs no credential.`,
		Example: "  berth health --data-dir /var/lib/berth/agent",
		Args:    noArguments,
	}, "the member's data directory", func(dataDir string, _ []string) error { return health.Ask(dataDir) })
}
