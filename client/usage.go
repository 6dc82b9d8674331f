package client

import (
	"context"
	"net/http"

	"berth.dev/berth/api"
)

// Usage says how full every node is. It costs the same however many tasks there are.
func (c *Client) Usage(ctx context.Context) (*api.FleetUsage, error) {
	usage := new(api.FleetUsage)
	return result(usage, c.call(ctx, &request{method: http.MethodGet, path: groupPath + "/usage"}, usage))
}
