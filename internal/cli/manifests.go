package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

// readManifests reads what -f names. It refuses input that holds no object, which is more often a failed pipe than a wish.
func (a *app) readManifests(paths []string) ([]manifest.Document, error) {
	documents, err := manifest.Read(paths, a.stdin, a.namespace())
	if err == nil && len(documents) == 0 {
		return nil, fmt.Errorf("%s: there is no object in the input", strings.Join(paths, ", "))
	}
	return documents, err
}

// withManifests is withClient for a command that acts on files. Their errors come before the kubeconfig's.
func (a *app) withManifests(paths []string, run func(*client.Client, []manifest.Document) error) error {
	connected := false
	err := a.withClient(func(c *client.Client) error {
		connected = true
		documents, err := a.readManifests(paths)
		if err != nil {
			return err
		}
		for _, d := range documents {
			if namespace := d.Object.GetNamespace(); namespace != "" && a.namespaceFlag != "" && namespace != a.namespaceFlag {
				return fmt.Errorf("%s: metadata.namespace is %s, but -n says %s; drop one of them", d, namespace, a.namespaceFlag)
			}
		}
		return run(c, documents)
	})
	if !connected {
		_, readErr := a.readManifests(paths)
		return errors.Join(readErr, err)
	}
	return err
}

func filesFlag(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVarP(paths, "filename", "f", nil, "a file, a directory, or - for standard input; may be repeated")
}

// needFiles checks the arguments of a command that takes only -f.
func needFiles(paths *[]string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
		}
		if len(*paths) == 0 {
			return errors.New("name the manifests with -f FILE, -f DIR or -f -")
		}
		return nil
	}
}

// inWriteOrder puts Namespaces, then Secrets, before what may need them.
func inWriteOrder(documents []manifest.Document) []manifest.Document {
	rank := map[api.Kind]int{api.KindNamespace: -2, api.KindSecret: -1}
	return slices.SortedStableFunc(slices.Values(documents), func(a, b manifest.Document) int { return rank[a.Kind] - rank[b.Kind] })
}
