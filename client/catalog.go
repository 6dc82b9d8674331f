package client

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"berth.dev/berth/api"
)

func (c *Client) namespacePath(namespace string) string {
	return groupPath + "/namespaces/" + url.PathEscape(cmp.Or(namespace, c.Namespace()))
}

// History returns the changes to a namespace's workloads, oldest first.
func (c *Client) History(ctx context.Context, namespace string) (*api.List[api.Link], error) {
	return c.get[api.List[api.Link]](ctx, c.namespacePath(namespace)+"/history")
}

// Link returns one change of a namespace's history, with its Diffs.
func (c *Client) Link(ctx context.Context, namespace string, version uint64) (*api.Link, error) {
	return c.get[api.Link](ctx, c.namespacePath(namespace)+"/history/"+strconv.FormatUint(version, 10))
}

// Audit replays a namespace's history. A broken chain is a result with a Fault, not an error.
func (c *Client) Audit(ctx context.Context, namespace string) (*api.Audit, error) {
	return c.get[api.Audit](ctx, c.namespacePath(namespace)+"/audit")
}

// Abort ends a Commit, and returns it. Once the Commit is committed, it fails with a conflict.
func (c *Client) Abort(ctx context.Context, namespace, name string, options ...Option) (*api.Commit, error) {
	r, commit := &request{method: http.MethodPost, path: "/abort", query: writeQuery(options), repeatable: true}, new(api.Commit)
	return result(commit, c.callObject(ctx, api.KindCommit, namespace, name, r, commit))
}

// PreviewCommit says what a plan would do now, if the new Secrets were created or replaced first. It changes nothing.
func (c *Client) PreviewCommit(ctx context.Context, plan *api.Commit, newSecrets ...string) (*api.Preview, error) {
	question := api.CommitPreviewRequest{Name: plan.Name, Spec: plan.Spec, NewSecrets: newSecrets}
	return c.post[api.Preview](ctx, c.namespacePath(plan.Namespace)+"/commitpreviews", question, DryRun(true))
}

// PreviewDrain says what draining some nodes together would do now. It changes nothing.
func (c *Client) PreviewDrain(ctx context.Context, drain api.DrainPreviewRequest) (*api.Preview, error) {
	return c.post[api.Preview](ctx, groupPath+"/drainpreviews", drain, DryRun(true))
}
