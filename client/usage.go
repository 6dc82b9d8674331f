package client

import (
	"context"
	"net/http"

	"berth.dev/berth/api"
)

// Usage says how full every node is. It costs the same however many tasks there are.
func (c *Client) Usage(ctx context.Context) (*api.FleetUsage, error) {
	return c.get[api.FleetUsage](ctx, groupPath+"/usage")
}

// NodeMetrics measures a node and its tasks now, and returns the figures in Prometheus' text format.
func (c *Client) NodeMetrics(ctx context.Context, node string) ([]byte, error) {
	path, err := c.objectPath(api.KindNode, "", node)
	if err != nil {
		return nil, err
	}
	answer, err := c.send(ctx, &request{method: http.MethodGet, path: path + "/metrics", accept: "*/*"})
	return answer.data, err
}
