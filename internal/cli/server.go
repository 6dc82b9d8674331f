//go:build linux

package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/server"
	"berth.dev/berth/transport"
)

// maxServers is the most that may be expected. More than five only slow writes down.
const maxServers = 15

type serverFlags struct {
	memberFlags
	nodeFlags
	secretFile          string
	expect              int
	runTasks, shareUser bool
}

func (a *app) serverCommand() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "server --secret-file FILE --join ADDRESS,... [--expect 3]",
		Short: "Run a server, one of the quorum that keeps the cluster's state",
		Long: `Servers found a cluster once --expect of them have met and none has belonged to one.
Any other server joins the cluster that it finds. SIGTERM hands over leadership and exits.`,
		Example: "  berth server --secret-file server.secret --join 10.0.0.1,10.0.0.2,10.0.0.3",
		Args:    onlySubcommands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flag := f.given(); flag != "" && !f.runTasks {
				return usagef("%s needs --run-tasks", flag)
			}
			return a.runServer(cmd.Context(), &f)
		},
	}
	flags := cmd.Flags()
	f.memberFlags.add(flags, "server")
	flags.StringVar(&f.secretFile, "secret-file", "", "the server.secret that berth init wrote")
	flags.IntVar(&f.expect, "expect", 3, "how many servers must meet to found the cluster")
	flags.BoolVar(&f.runTasks, "run-tasks", false, "be a pinned node too")
	flags.BoolVar(&f.shareUser, "allow-unisolated-tasks", false, "accept --run-tasks without root, although tasks can then read the cluster secret")
	f.nodeFlags.add(flags)
	cmd.AddCommand(a.removeServerCommand())
	return withVariables(cmd)
}

func (a *app) runServer(ctx context.Context, f *serverFlags) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	reload, release := hangUps()
	defer release()
	if err := f.check(); err != nil {
		return err
	}
	switch {
	case f.secretFile == "":
		return usagef("--secret-file is needed; berth init writes one")
	case f.expect < 1 || f.expect > maxServers:
		return usagef("--expect must be from 1 to %d; use 3 or 5, or 1 to try things out", maxServers)
	case f.runTasks && os.Geteuid() != 0 && !f.shareUser:
		return errors.New("--run-tasks without root would let tasks read the cluster secret; run as root, or add --allow-unisolated-tasks if that is meant")
	}
	secret, err := transport.ReadClusterSecret(f.secretFile)
	if err != nil {
		return err
	}
	config := server.Config{
		Name: f.name, DataDir: f.dataDir, Secret: secret, Bind: f.bind, Advertise: f.advertise,
		Join: f.join, Expect: f.expect, Logger: f.logger(a.stderr),
	}
	if f.runTasks {
		if config.Node, err = f.agentConfig(reload); err != nil {
			return err
		}
	}
	if err := f.serveProbes(ctx); err != nil {
		return err
	}
	return server.Run(ctx, config)
}
