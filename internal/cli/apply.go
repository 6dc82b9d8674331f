package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

func (a *app) applyCommand() *cobra.Command {
	var paths []string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "apply -f FILE|DIR|-",
		Short: "Create or update objects, without waiting for them",
		Long: `Create or update objects, without waiting for them.

Every object is checked before the first is written. Work that does not fit waits
for room. To change several workloads as one and wait for the result, use commit.`,
		Example: "  berth apply -f web.yaml\n  berth apply -f manifests/ --dry-run",
		Args:    needFiles(&paths),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withManifests(paths, func(c *client.Client, documents []manifest.Document) error {
				return a.apply(cmd.Context(), c, documents, dryRun)
			})
		},
	}
	filesFlag(cmd, &paths)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would change, and change nothing")
	return cmd
}

func (a *app) apply(ctx context.Context, c *client.Client, documents []manifest.Document, dryRun bool) error {
	documents = inWriteOrder(documents)
	for _, d := range documents {
		if d.Kind == api.KindTask || d.Kind == api.KindEvent {
			return fmt.Errorf("%s: only berth creates objects of this kind; remove it from the file", d)
		}
	}
	if err := manifest.CheckToStore(documents); err != nil {
		return err
	}
	if dryRun || len(documents) > 1 {
		results, err := rehearse(ctx, c, documents)
		if err != nil {
			return nothingChanged(err)
		}
		if dryRun {
			for i, d := range documents {
				a.report(refTo(d.Object), string(results[i])+" (dry run)")
			}
			return nil
		}
	}
	return applyEach(ctx, c, documents, a.report)
}

// applyEach writes in order, because waiting work is placed by age.
func applyEach(ctx context.Context, c *client.Client, documents []manifest.Document, report func(ref, string)) error {
	for i, d := range documents {
		result, err := c.Apply(ctx, asWritten(d.Object))
		if err != nil && i > 0 {
			return fmt.Errorf("%s: %w\nIt is number %d of %d, and those before it were applied", d, err, i+1, len(documents))
		} else if err != nil {
			return fmt.Errorf("%s: %w", d, err)
		}
		report(refTo(d.Object), string(result))
	}
	return nil
}

// asWritten drops the metadata that a server gave an object, so that a dump can be applied anywhere.
func asWritten(obj api.Object) api.Object {
	obj.SetUID("")
	obj.SetResourceVersion("")
	obj.SetGeneration(0)
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetDeletionTimestamp(nil)
	return obj
}

// rehearse asks the cluster what each document, in write order, would do.
// What is in a namespace that does not exist yet can only be taken on trust.
func rehearse(ctx context.Context, c *client.Client, documents []manifest.Document) ([]client.Applied, error) {
	results := make([]client.Applied, len(documents))
	fresh := map[string]bool{}
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallelRequests)
	for i, d := range documents {
		try := func() (err error) {
			if results[i], err = c.Apply(ctx, asWritten(d.Object), client.DryRun(true)); err != nil {
				return fmt.Errorf("%s: %w", d, err)
			}
			return nil
		}
		switch {
		case d.Kind == api.KindNamespace:
			if err := try(); err != nil {
				return nil, err
			}
			fresh[d.Object.GetName()] = results[i] == client.Created
		case fresh[d.Object.GetNamespace()]:
			results[i] = client.Created
		case ctx.Err() == nil:
			requests.Go(try)
		}
	}
	return results, requests.Wait()
}
