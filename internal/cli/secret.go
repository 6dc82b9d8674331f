package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// stdinKey is the key of a value that comes from standard input with no key given.
const stdinKey = "value"

func (a *app) secretCommand() *cobra.Command {
	var literals, files []string
	var replace bool
	create := &cobra.Command{
		Use:   "create NAME",
		Short: "Store a Secret",
		Long: `Store a Secret. Bytes are kept as they are, a final newline too.

With no --from flag, standard input becomes the key "value".`,
		Example: `  berth secret create tls --from-file cert.pem --from-file key=server.key
  printf %s "$DB_URL" | berth secret create db --from-file url=-`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 { // the others are not echoed: one may be the secret
				return errors.New("give one name; values go in --from-literal KEY=VALUE or --from-file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			data, err := a.secretData(literals, files)
			if err != nil {
				return err
			}
			return a.withClient(func(c *client.Client) error {
				secret := &api.Secret{Name: args[0], Namespace: a.namespace(), Data: data}
				api.Default(secret)
				if errs := api.Validate(secret); len(errs) > 0 {
					return errs.ToAggregate()
				}
				result := client.Created
				if replace {
					result, err = c.Apply(cmd.Context(), secret)
				} else if _, err = c.Create(cmd.Context(), secret); apierrors.IsAlreadyExists(err) {
					return fmt.Errorf("%w; add --replace to overwrite it", err)
				}
				if err == nil {
					a.report(refTo(secret), string(result))
				}
				return err
			})
		},
	}
	create.Flags().StringArrayVar(&literals, "from-literal", nil, "KEY=VALUE; other users of this machine can see a command line")
	create.Flags().StringArrayVar(&files, "from-file", nil, "[KEY=]PATH, where - is standard input; the key is the file's name by default")
	create.Flags().BoolVar(&replace, "replace", false, "overwrite a Secret of this name")
	return group("secret", "Manage Secrets", create)
}

func (a *app) secretData(literals, files []string) (map[string][]byte, error) {
	if len(literals)+len(files) == 0 {
		if file, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return nil, usagef("give the data with --from-literal, --from-file or on standard input")
		}
		files = []string{"-"}
	}
	data := map[string][]byte{}
	for _, literal := range literals {
		key, value, ok := strings.Cut(literal, "=")
		if !ok {
			return nil, usagef("--from-literal takes KEY=VALUE")
		}
		data[key] = []byte(value)
	}
	for _, file := range files {
		key, path, named := strings.Cut(file, "=")
		if file == "-" {
			key, path = stdinKey, file
		} else if !named {
			key, path = filepath.Base(file), file
		}
		var err error
		if data[key], err = a.readSecretFile(path); err != nil {
			return nil, err
		}
	}
	if len(data) < len(literals)+len(files) {
		return nil, usagef("a key is given twice")
	}
	return data, nil
}

// readSecretFile reads at most one byte past the limit, which validation then refuses.
func (a *app) readSecretFile(path string) ([]byte, error) {
	from := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	value, err := io.ReadAll(io.LimitReader(from, api.MaxDataBytes+1))
	if err == nil && path == "-" && len(value) == 0 {
		return nil, usagef("standard input is empty; pipe the value in, or use --from-literal or --from-file")
	}
	return value, err
}
