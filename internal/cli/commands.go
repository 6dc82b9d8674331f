package cli

import "github.com/spf13/cobra"

// section is one heading of `berth help`.
type section struct {
	title    string
	commands []*cobra.Command
}

func (a *app) sections() []section {
	return []section{
		{"Start a cluster", []*cobra.Command{}},

		{"Run work", []*cobra.Command{}},

		{"Look at it", []*cobra.Command{}},

		{"Manage nodes and trust", []*cobra.Command{}},

		{"Other", []*cobra.Command{
			a.versionCommand(),
			a.keeperCommand(),
		}},
	}
}
