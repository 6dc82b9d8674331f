package cli

import (
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/apiserver"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print a JSON Schema of manifests, for editors",
		Long: `Print a JSON Schema of manifests. Editors that use the YAML language server then complete,
explain and check a file that starts with:

  # yaml-language-server: $schema=berth.schema.json`,
		Example: "  berth schema > berth.schema.json",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			schema, err := apiserver.ManifestSchema()
			if err != nil {
				return err
			}
			return a.printData(schema)
		},
	}
}
