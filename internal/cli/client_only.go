//go:build !linux

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// needsLinux stands in for a command that runs or repairs a member of the cluster.
func needsLinux(name string) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return fmt.Errorf("`berth %s` needs Linux; on this system berth is only a client", name)
		},
	}
}

func (a *app) devCommand() *cobra.Command     { return needsLinux("dev") }
func (a *app) agentCommand() *cobra.Command   { return needsLinux("agent") }
func (a *app) keeperCommand() *cobra.Command  { return needsLinux("keeper") }
func (a *app) restoreCommand() *cobra.Command { return needsLinux("restore") }
func (a *app) recoverCommand() *cobra.Command { return needsLinux("recover") }
func (a *app) healthCommand() *cobra.Command  { return needsLinux("health") }

func (a *app) serverCommand() *cobra.Command {
	return group("server", "Manage the servers; running one needs Linux", a.removeServerCommand())
}
