package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// section is one heading of `berth help`.
type section struct {
	title    string
	commands []*cobra.Command
}

func (a *app) sections() []section {
	return []section{
		{"Start a cluster", []*cobra.Command{
			a.devCommand(),
			a.initCommand(),
			a.serverCommand(),
			a.agentCommand(),
			a.helloCommand(),
		}},

		{"Run work", []*cobra.Command{
			a.commitCommand(),
			a.abortCommand(),
			a.revertCommand(),
			a.applyCommand(),
			a.runCommand(),
			a.scaleCommand(),
			a.restartCommand(),
			a.releaseCommand(),
			a.deleteCommand(),
			a.secretCommand(),
		}},

		{"Look at it", []*cobra.Command{
			a.statusCommand(),
			a.uiCommand(),
			a.getCommand(),
			a.topCommand(),
			a.describeCommand(),
			a.whyCommand(),
			a.logsCommand(),
			a.endpointsCommand(),
			a.historyCommand(),
			a.auditCommand(),
			a.simulateCommand(),
		}},

		{"Manage nodes and trust", []*cobra.Command{
			a.drainCommand(),
			a.cordonCommand(),
			a.uncordonCommand(),
			a.trustCommand(),
			a.revokeCommand(),
			a.tokenCommand(),
			a.userCommand(),
		}},

		{"Look after the servers", []*cobra.Command{
			a.backupCommand(),
			a.restoreCommand(),
			a.recoverCommand(),
			a.healthCommand(),
		}},

		{"Other", []*cobra.Command{
			a.schemaCommand(),
			a.versionCommand(),
			a.keeperCommand(),
		}},
	}
}

// group is a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use + " COMMAND", Short: short, Example: commands[0].Example, Args: onlySubcommands,
		RunE: func(*cobra.Command, []string) error {
			return usagef("%s needs a command, such as %s", use, commands[0].Name())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// atLeast names a missing argument as the command's Use does.
func atLeast(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < n {
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(strings.Fields(cmd.Use)[1:1+n], " and "))
		}
		return nil
	}
}

func exactly(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > n {
			return fmt.Errorf("%s takes %s, not %d", cmd.Name(), count(n, "argument"), len(args))
		}
		return atLeast(n)(cmd, args)
	}
}

// noArguments stands in for cobra.NoArgs, which calls any argument an unknown command.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; %s takes only flags", args[0], cmd.Name())
	}
	return nil
}
