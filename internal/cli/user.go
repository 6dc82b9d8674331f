package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func (a *app) userCommand() *cobra.Command {
	var role string
	var ttl time.Duration
	create := &cobra.Command{
		Use:   "create NAME --role viewer|operator|admin",
		Short: "Print a kubeconfig for a user",
		Long: `Print a kubeconfig for a user. With -n, the role holds in that namespace only.

  viewer     reads everything but Secrets
  operator   also reads Secrets, runs work, cordons and drains
  admin      also sets trust, revokes, and makes tokens and users`,
		Example: "  berth user create ana --role operator -n video > ana.kubeconfig",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !slices.Contains([]string{"viewer", "operator", "admin"}, role) {
				return usagef("--role must be viewer, operator or admin, not %q", role)
			}
			if cmd.Flags().Changed("namespace") && a.namespaceFlag == "" {
				return usagef("-n is empty; leave it out to give the role in every namespace")
			}
			if err := positive("--ttl", ttl); err != nil {
				return err
			}
			user := api.UserRequest{Name: args[0], Role: role, Namespace: a.namespaceFlag, TTL: api.Duration(ttl.String())}
			return a.withClient(func(c *client.Client) error { return a.createUser(cmd.Context(), c, user) })
		},
	}
	create.Flags().StringVar(&role, "role", "", "viewer, operator or admin")
	create.Flags().DurationVar(&ttl, "ttl", 365*24*time.Hour, "how long the credential lasts")
	return group("user", "Give people and programs access", create)
}

func (a *app) createUser(ctx context.Context, c *client.Client, user api.UserRequest) error {
	path, err := a.kubeconfigPath()
	if err != nil {
		return err
	}
	own, err := client.ReadKubeconfig(path)
	if err != nil {
		return err
	}
	issued, err := c.CreateUser(ctx, user)
	if err != nil {
		return err
	}
	kubeconfig, err := client.Credentials{
		Servers: own.Servers, CA: own.CA, User: user.Name, Namespace: user.Namespace,
		Certificate: []byte(issued.Certificate), Key: []byte(issued.Key),
	}.Kubeconfig()
	if err == nil {
		err = a.printKubeconfig(kubeconfig)
	}
	if err != nil {
		return err
	}
	scope := "every namespace"
	if user.Namespace != "" {
		scope = "namespace " + user.Namespace
	}
	a.progressf("%s has the role %s in %s until %s. To end that sooner: berth revoke user %[1]s",
		user.Name, user.Role, scope, issued.Expires.Format(time.RFC3339))
	return nil
}

func (a *app) printKubeconfig(kubeconfig []byte) error {
	if err := makePrivate(a.stdout); err != nil {
		return fmt.Errorf("keep the kubeconfig from other users: %w", err)
	}
	if a.output != formatJSON {
		_, err := a.stdout.Write(kubeconfig)
		return err
	}
	data, err := yaml.YAMLToJSON(kubeconfig)
	if err != nil {
		return err
	}
	return a.printData(json.RawMessage(data))
}

// makePrivate closes a file to other users, if the shell has sent the output to one.
func makePrivate(output io.Writer) error {
	file, ok := output.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return file.Chmod(0o600)
}
