package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

type deletion struct {
	selection
	paths                     []string
	all, ignoreNotFound, wait bool
}

func (a *app) deleteCommand() *cobra.Command {
	var d deletion
	cmd := &cobra.Command{
		Use:   "delete KIND NAME... | KIND/NAME... | -f FILE|DIR|-",
		Short: "Delete objects",
		Long:  "Delete objects. A workload's tasks stop afterwards, each within its grace period. A deleted task is replaced.",
		Example: `  berth delete workload web
  berth delete -f manifests/ --wait
  berth delete workloads -l team=video`,
		Args: d.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if len(d.paths) == 0 {
				return a.withClient(func(c *client.Client) error { return a.deleteSelected(ctx, c, &d) })
			}
			return a.withManifests(d.paths, func(c *client.Client, documents []manifest.Document) error {
				var refs []ref
				for _, document := range slices.Backward(inWriteOrder(documents)) {
					refs = append(refs, refTo(document.Object))
				}
				return a.deleteEach(ctx, c, &d, refs)
			})
		},
	}
	d.addFlags(cmd)
	filesFlag(cmd, &d.paths)
	cmd.Flags().BoolVar(&d.all, "all", false, "delete every object of the kind")
	cmd.Flags().BoolVar(&d.ignoreNotFound, "ignore-not-found", false, "count an object that does not exist as deleted")
	cmd.Flags().BoolVar(&d.wait, "wait", false, "return once the objects are gone and their tasks have stopped")
	return cmd
}

func (d *deletion) parse(cmd *cobra.Command, args []string) error {
	if len(d.paths) > 0 {
		if len(args) > 0 || d.all || d.filtered() || d.allNamespaces {
			return errors.New("-f cannot be combined with names, selectors, --all or -A")
		}
		return nil
	}
	if err := d.selection.parse(cmd, args); err != nil {
		return err
	}
	if d.named() && d.all || !d.named() && !d.all && !d.filtered() {
		return errors.New("say what to delete with one of a name, a selector and --all")
	}
	return nil
}

func (a *app) deleteSelected(ctx context.Context, c *client.Client, d *deletion) error {
	if d.named() {
		return a.deleteEach(ctx, c, d, a.targets(&d.selection))
	}
	list, err := a.fetch(ctx, c, &d.selection)
	if err != nil {
		return err
	}
	var refs []ref
	for _, obj := range list.Items {
		refs = append(refs, refTo(obj))
	}
	if len(refs) == 0 {
		a.progressNone(d.refs[0])
	}
	d.ignoreNotFound = true // what was listed may go with its owner
	return a.deleteEach(ctx, c, d, refs)
}

func (a *app) deleteEach(ctx context.Context, c *client.Client, d *deletion, refs []ref) (missing error) {
	var options metav1.DeleteOptions
	if d.wait {
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	}
	var deleted []ref
	for _, r := range refs {
		switch err := c.DeleteObject(ctx, r.kind, r.namespace, r.name, options); {
		case err == nil:
			a.report(r, "deleted")
			deleted = append(deleted, r)
		case !apierrors.IsNotFound(err):
			return errors.Join(missing, err)
		case !d.ignoreNotFound:
			missing = errors.Join(missing, err)
		}
	}
	for i := 0; d.wait && i < len(deleted); i++ {
		if err := awaitGone(ctx, c, deleted[i]); err != nil {
			return err
		}
	}
	return missing
}

// awaitGone returns once no object of this name is being deleted.
func awaitGone(ctx context.Context, c *client.Client, r ref) error {
	var current api.Object
	for event, err := range c.WatchObjects(ctx, r.kind, r.namespace, client.Named(r.name)) {
		if err != nil || event.Type == client.Deleted {
			return err
		}
		if event.Type != client.Synced {
			current = event.Object
		}
		if current == nil || current.GetDeletionTimestamp() == nil {
			break
		}
	}
	return nil
}
