package cli

import (
	"context"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

type nodeChange func(c *client.Client, ctx context.Context, node string, options ...client.Option) error

func (a *app) cordonCommand() *cobra.Command {
	return a.nodesCommand("cordon", "Keep new work away from nodes", (*client.Client).Cordon)
}

func (a *app) uncordonCommand() *cobra.Command {
	return a.nodesCommand("uncordon", "Let nodes take work again, and cancel their drains", (*client.Client).Uncordon)
}

func (a *app) nodesCommand(verb, short string, change nodeChange) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " NODE...",
		Short:   short,
		Example: "  berth " + verb + " n1",
		Args:    atLeast(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changeNodes(cmd.Context(), args, change, verb+"ed")
		},
	}
}

func (a *app) changeNodes(ctx context.Context, args []string, change nodeChange, result string) error {
	return a.withClient(func(c *client.Client) error {
		nodes, err := findNodes(ctx, c, args)
		if err != nil {
			return err
		}
		for _, node := range nodes {
			if err := change(c, ctx, node); err != nil {
				return err
			}
			a.report(a.ref(api.KindNode, node), result)
		}
		return nil
	})
}

// findNodes returns the distinct names, if every one exists, so that a typing error changes nothing.
func findNodes(ctx context.Context, c *client.Client, args []string) (names []string, err error) {
	seen := map[string]bool{}
	for _, arg := range args {
		node, err := c.Get[api.Node](ctx, "", nameOf(api.KindNode, arg))
		if err != nil {
			return nil, err
		}
		if !seen[node.Name] {
			seen[node.Name], names = true, append(names, node.Name)
		}
	}
	return names, nil
}
