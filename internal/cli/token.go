package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func (a *app) tokenCommand() *cobra.Command {
	var tier string
	var ttl time.Duration
	create := &cobra.Command{
		Use:     "create",
		Short:   "Print a token with which nodes can join",
		Example: "  (umask 077; berth token create --trust pinned --ttl 1h > node.token)",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			trust, err := parseTier(tier)
			if err = errors.Join(err, positive("--ttl", ttl)); err != nil {
				return err
			}
			return a.withClient(func(c *client.Client) error {
				token, err := c.CreateToken(cmd.Context(), api.TokenRequest{Trust: trust, TTL: api.Duration(ttl.String())})
				if err != nil {
					return err
				}
				if a.structured() {
					return a.printData(token)
				}
				a.printf("%s", token.Token)
				a.progressf("Nodes can join as %s for %s. To end that sooner: berth revoke token %s", trust, ttl, token.ID)
				return nil
			})
		},
	}
	create.Flags().StringVar(&tier, "trust", string(api.TrustPaired), "the tier of the nodes that join with it: discovered, paired or pinned")
	create.Flags().DurationVar(&ttl, "ttl", 24*time.Hour, "how long nodes can join with it")
	return group("token", "Manage the tokens with which nodes join", create)
}
