//go:build linux

package cli

import (
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/keeper"
)

func (a *app) keeperCommand() *cobra.Command {
	var dataDir string
	command := &cobra.Command{
		Use:    "keeper --data-dir DIR",
		Short:  "Hold a node's tasks. The agent starts it",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if dataDir == "" {
				return usagef("--data-dir is required")
			}
			return keeper.Main(dataDir)
		},
	}
	command.Flags().StringVar(&dataDir, "data-dir", "", "the agent's data directory")
	return command
}
