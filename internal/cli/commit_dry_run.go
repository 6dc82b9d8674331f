package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/manifest"
)

func nothingChanged(refusal error) error { return fmt.Errorf("%w\nNothing was changed", refusal) }

// rehearseCommit asks whether the cluster would store the documents, and then the plan.
func rehearseCommit(ctx context.Context, c *client.Client, plan *api.Commit, first []manifest.Document) (*api.Commit, []client.Applied, error) {
	results, err := rehearse(ctx, c, first)
	if err != nil {
		return nil, nil, err
	}
	trial, err := c.Commit(ctx, plan, client.DryRun(true))
	createsNamespace := slices.ContainsFunc(first, func(d manifest.Document) bool {
		return refTo(d.Object) == ref{api.KindNamespace, "", plan.Namespace}
	})
	if apierrors.IsNotFound(err) && createsNamespace {
		return plan, results, nil
	}
	return trial, results, err
}

func (a *app) previewCommit(ctx context.Context, c *client.Client, plan *api.Commit, first []manifest.Document) error {
	// The preview checks the plan. Only a name, which may be a stored Commit's, makes it worth sending twice.
	rehearsed := *plan
	if plan.Name == "" {
		rehearsed.Spec = api.CommitSpec{}
	}
	trial, results, err := rehearseCommit(ctx, c, &rehearsed, first)
	if err != nil {
		return nothingChanged(refusedPlan(plan, err))
	}
	var secrets []string
	for i, d := range first {
		a.progressf("%s %s (dry run)", refTo(d.Object), results[i])
		if d.Kind == api.KindSecret && d.Object.GetNamespace() == plan.Namespace {
			secrets = append(secrets, d.Object.GetName())
		}
	}
	if phase := trial.Status.Phase; phase.Finished() || phase == api.CommitActivating {
		a.progressf("commit/%s exists and is %s. Its result stands, and nothing would change.", trial.Name, phase)
		stored := &api.Preview{Tasks: []api.TaskChange{}}
		if phase == api.CommitAborted || phase == api.CommitSuperseded {
			stored.Problems = []string{trial.Status.Message}
		}
		return a.printPreview(stored, "the commit would fail as before")
	}
	preview, err := c.PreviewCommit(ctx, plan, secrets...)
	if err != nil {
		return nothingChanged(refusedPlan(plan, err))
	}
	if len(preview.Diffs) == 0 && len(preview.Problems) == 0 {
		a.progressf("No workload's spec would change.")
	}
	return a.printPreview(preview, "the commit would be aborted")
}
