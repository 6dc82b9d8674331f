package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

// specFields is a merge patch of a spec. A nil value removes the field.
type specFields map[string]any

// setSpec sets fields to fixed values, which is safe to do twice.
func (c *Client) setSpec(ctx context.Context, kind api.Kind, namespace, name string, spec specFields, options []Option) error {
	patch, err := json.Marshal(map[string]specFields{"spec": spec})
	if err != nil {
		return err
	}
	r := patchRequest(types.MergePatchType, patch, options)
	r.repeatable = true
	err = c.callObject(ctx, kind, namespace, name, r, nil)
	if r.inDoubt && refused(err) {
		return outcomeUnknown(err)
	}
	return err
}

func randomID() string { return strings.ToLower(rand.Text()[:12]) }

// Scale sets a workload's replicas.
func (c *Client) Scale(ctx context.Context, namespace, workload string, replicas int32, options ...Option) error {
	return c.setSpec(ctx, api.KindWorkload, namespace, workload, specFields{"replicas": replicas}, options)
}

// Restart replaces every task of a workload, by its update strategy. To restart one task, delete it.
func (c *Client) Restart(ctx context.Context, namespace, workload string, options ...Option) error {
	return c.setSpec(ctx, api.KindWorkload, namespace, workload, specFields{"restartToken": randomID()}, options)
}

// Cordon keeps new work away from a node.
func (c *Client) Cordon(ctx context.Context, node string, options ...Option) error {
	return c.setSpec(ctx, api.KindNode, "", node, specFields{"unschedulable": true}, options)
}

// Uncordon lets a node take work again, and cancels its drain.
func (c *Client) Uncordon(ctx context.Context, node string, options ...Option) error {
	return c.setSpec(ctx, api.KindNode, "", node, specFields{"unschedulable": nil, "drain": nil}, options)
}

// Trust sets a node's tier.
func (c *Client) Trust(ctx context.Context, node string, tier api.Trust, options ...Option) error {
	return c.setSpec(ctx, api.KindNode, "", node, specFields{"trust": tier}, options)
}

// Unbind releases a sticky index from its node, so that it can start elsewhere, without its data.
func (c *Client) Unbind(ctx context.Context, namespace, workload string, index int32) error {
	r := &request{method: http.MethodDelete, path: "/bindings/" + strconv.Itoa(int(index))}
	return c.callObject(ctx, api.KindWorkload, namespace, workload, r, nil)
}

// Why explains the placement of a Workload or a Task.
func (c *Client) Why(ctx context.Context, kind api.Kind, namespace, name string) (*api.Explanation, error) {
	explanation := new(api.Explanation)
	return result(explanation, c.callObject(ctx, kind, namespace, name, &request{method: http.MethodGet, path: "/why"}, explanation))
}

// Status returns one server's account of the cluster. It answers without a quorum too.
func (c *Client) Status(ctx context.Context) (*api.ClusterStatus, error) {
	return c.get[api.ClusterStatus](ctx, groupPath+"/status")
}

// CreateToken returns a token with which nodes can join.
func (c *Client) CreateToken(ctx context.Context, options api.TokenRequest) (*api.Token, error) {
	return c.post[api.Token](ctx, groupPath+"/tokens", options)
}
