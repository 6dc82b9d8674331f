//go:build linux

package cli

import (
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/backup"
	"berth.dev/berth/internal/server/quorum"
)

// inDataDir gives a command that works on a member's own machine its one flag, which has no default.
func inDataDir(cmd *cobra.Command, usage string, run func(dataDir string, args []string) error) *cobra.Command {
	dataDir := cmd.Flags().String("data-dir", "", usage)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *dataDir == "" {
			return usagef("--data-dir is needed")
		}
		return run(*dataDir, args)
	}
	return withVariables(cmd)
}

func (a *app) restoreCommand() *cobra.Command {
	return inDataDir(&cobra.Command{
		Use:   "restore FILE|- --data-dir DIR",
		Short: "Prepare an empty data directory from a backup",
		Long: `Use this when no server is left. Stop all the old servers, restore on one new server, and start it
with the cluster's secret. Start the others empty. Nodes find them, and their tasks keep running.`,
		Example: "  berth restore berth.backup --data-dir /var/lib/berth/server",
		Args:    exactly(1),
	}, "the new server's data directory", a.restore)
}

func (a *app) restore(dataDir string, args []string) (err error) {
	name := args[0]
	var data []byte
	if name == "-" {
		name = "standard input"
		data, err = io.ReadAll(a.stdin)
	} else {
		data, err = os.ReadFile(name)
	}
	if err != nil {
		return err
	}
	from, err := backup.Read(name, data)
	if err != nil {
		return err
	}
	if err := quorum.Restore(dataDir, from, time.Now()); err != nil {
		return err
	}
	return a.printStaged(from, "Restored", dataDir)
}

func (a *app) recoverCommand() *cobra.Command {
	return inDataDir(&cobra.Command{
		Use:   "recover --data-dir DIR",
		Short: "Let one surviving server carry on alone",
		Long: `Use this when a majority of the servers are lost for good. Stop every survivor, and run it on the one
with the least lag. Writes that only the lost servers had are lost with them.`,
		Example: "  berth recover --data-dir /var/lib/berth/server",
		Args:    noArguments,
	}, "the stopped server's data directory", func(dataDir string, _ []string) error {
		own, err := quorum.Recover(dataDir, time.Now())
		if err != nil {
			return err
		}
		return a.printStaged(own, "Recovered", dataDir)
	})
}

func (a *app) printStaged(state *backup.Backup, done, dataDir string) error {
	err := a.printBackup(state, done, dataDir)
	a.progressf("Start this server, and then the others with empty data directories. The new epoch is %d.", state.State.View().Epoch())
	return err
}
