package cli

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func parseTier(text string) (api.Trust, error) {
	if api.Trust(text).Rank() < 0 {
		return "", usagef("unknown tier %q; write discovered, paired or pinned", text)
	}
	return api.Trust(text), nil
}

func (a *app) trustCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "trust NODE... discovered|paired|pinned",
		Short: "Set the tier of nodes",
		Long: `Set the tier of nodes. Lowering it stops the tasks that need a higher one.

  discovered   runs only work that asks for this tier
  paired       runs what operators submit
  pinned       also gets Secrets`,
		Example: "  berth trust n1 n2 pinned",
		Args:    atLeast(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			last := len(args) - 1
			tier, err := parseTier(args[last])
			if err != nil {
				return err
			}
			return a.changeNodes(cmd.Context(), args[:last], func(c *client.Client, ctx context.Context, node string, options ...client.Option) error {
				return c.Trust(ctx, node, tier, options...)
			}, "is "+string(tier))
		},
	}
}

func (a *app) revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke node|package|signer|artifact|user|token VALUE",
		Short: "Bar something from the cluster, and stop what depends on it",
		Long: `Bar something from the cluster, and stop what depends on it.

VALUE is a node's or user's name, a package, a signer's key, an artifact's sha256,
or a token's id. Deleting the Revocation lifts it.`,
		Example: "  berth revoke node n7\n  berth revoke package acme/encode",
		Args:    exactly(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			revocation := &api.Revocation{Spec: api.RevocationSpec{Type: api.RevocationType(args[0]), Value: args[1]}}
			api.Default(revocation)
			revocation.Name = revocationName(revocation.Spec)
			for _, err := range api.Validate(revocation) {
				if err.Field != "metadata.name" {
					return usagef("cannot revoke that: %s", err.ErrorBody())
				}
			}
			return a.withClient(func(c *client.Client) error {
				result, err := c.Apply(cmd.Context(), revocation)
				if err != nil {
					return err
				}
				a.report(refTo(revocation), string(result))
				if revocation.Spec.Type == api.RevokeNode {
					if _, err := c.Get[api.Node](cmd.Context(), "", args[1]); apierrors.IsNotFound(err) {
						a.progressf("No node is named %s now. The name is barred from joining.", args[1])
					}
				}
				return nil
			})
		},
	}
}

// revocationName is the same each time, so that revoking twice is harmless.
func revocationName(spec api.RevocationSpec) string {
	if name := string(spec.Type) + "-" + spec.Value; len(validation.IsDNS1123Label(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(spec.Value))
	return fmt.Sprintf("%s-%x", spec.Type, sum[:8])
}
