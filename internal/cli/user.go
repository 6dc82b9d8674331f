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
	"berth.dev/berth/transport"
)

func (a *app) userCommand() *cobra.Command {
	var role, secretFile string
	var servers []string
	var ttl time.Duration
	create := &cobra.Command{
		Use:   "create NAME --role viewer|operator|admin",
		Short: "Print a kubeconfig for a user",
		Long: `Print a kubeconfig for a user. With -n, the role holds in that namespace only.

  viewer     reads everything but Secrets
  operator   also reads Secrets, runs work, cordons and drains
  admin      also sets trust, revokes, and makes tokens and users

If no admin's kubeconfig is left, give --secret-file and --server. No server is then asked.`,
		Example: "  berth user create ana --role operator -n video > ana.kubeconfig",
		Args:    exactly(1),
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
			if secretFile != "" || len(servers) > 0 {
				return a.createUserFromSecret(user, secretFile, servers)
			}
			return a.withClient(func(c *client.Client) error { return a.createUser(cmd.Context(), c, user) })
		},
	}
	create.Flags().StringVar(&role, "role", "", "viewer, operator or admin")
	create.Flags().DurationVar(&ttl, "ttl", 365*24*time.Hour, "how long the credential lasts")
	create.Flags().StringVar(&secretFile, "secret-file", "", "sign with this server.secret, in place of asking the cluster")
	create.Flags().StringSliceVar(&servers, "server", nil, "with --secret-file, the HOST:PORT of a server; give it once for each")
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
	if err := a.printUser(user, issued, c.Servers(), own.CA); err != nil {
		return err
	}
	if lacksNamespace(ctx, c, user.Namespace) {
		a.progressf("Namespace %s does not exist yet, and %s cannot create it.%s", user.Namespace, user.Name, creationAdvice(user.Namespace))
	}
	return nil
}

func (a *app) createUserFromSecret(user api.UserRequest, secretFile string, servers []string) error {
	servers, err := dialAddresses("--server", servers)
	if err != nil {
		return err
	}
	if secretFile == "" || len(servers) == 0 {
		return usagef("--secret-file and --server go together")
	}
	if err := user.Validate().ToAggregate(); err != nil {
		return usagef("%w", err)
	}
	secret, err := transport.ReadClusterSecret(secretFile)
	if err != nil {
		return err
	}
	expires := user.Expires(time.Now())
	certificate, key, err := secret.IssueUser(user.Name, transport.Access(user.Role), user.Namespace, expires)
	if err != nil {
		return err
	}
	return a.printUser(user, &api.UserCredential{Certificate: string(certificate), Key: string(key), Expires: expires}, servers, secret.CAPEM())
}

func (a *app) printUser(user api.UserRequest, issued *api.UserCredential, servers []string, ca []byte) error {
	kubeconfig, err := client.Credentials{
		Servers: servers, CA: ca, User: user.Name, Namespace: user.Namespace,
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
