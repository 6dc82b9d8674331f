package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// selection is what get, describe and delete act on.
type selection struct {
	refs          []ref
	options       client.ListOptions
	allNamespaces bool
}

func (s *selection) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.options.LabelSelector, "selector", "l", "", `select by label, as in "tier=web,zone in (a,b)"`)
	cmd.Flags().StringVar(&s.options.FieldSelector, "field-selector", "", "select by field, as in spec.node=n1")
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

func (s *selection) filtered() bool { return s.options != client.ListOptions{} }

// parse is a command's check of its arguments.
func (s *selection) parse(cmd *cobra.Command, args []string) (err error) {
	if len(args) == 0 {
		return errors.New("name a kind, such as workloads, tasks or nodes")
	}
	if s.refs, err = parseRefs(cmd.Name(), args); err != nil {
		return err
	}
	if _, err := labels.Parse(s.options.LabelSelector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if s.named() && (s.filtered() || s.allNamespaces) {
		return errors.New("a name cannot be combined with a selector or -A")
	}
	return nil
}

func (s *selection) named() bool { return s.refs[0].name != "" }

// targets are the refs with their namespace, which is known once the kubeconfig has been read.
func (a *app) targets(s *selection) []ref {
	if !s.allNamespaces {
		for i, r := range s.refs {
			s.refs[i] = a.ref(r.kind, r.name)
		}
	}
	return s.refs
}

// fetch returns the selected objects. A name that is not found is an error beside those that are.
func (a *app) fetch(ctx context.Context, c *client.Client, s *selection) (*api.List[api.Object], error) {
	all := &api.List[api.Object]{APIVersion: api.Version, Kind: "List", Items: []api.Object{}}
	var missing error
	for _, r := range a.targets(s) {
		if r.name == "" {
			list, err := c.ListObjects(ctx, r.kind, r.namespace, s.options)
			if err != nil || len(s.refs) == 1 {
				return list, err
			}
			all.Items = append(all.Items, list.Items...)
		} else if obj, err := c.GetObject(ctx, r.kind, r.namespace, r.name); err == nil {
			all.Items = append(all.Items, obj)
		} else if missing = errors.Join(missing, err); !apierrors.IsNotFound(err) {
			return nil, missing
		}
	}
	if len(all.Items) == 0 && missing != nil {
		return nil, missing
	}
	return all, missing
}
