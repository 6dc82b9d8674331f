package client

import (
	"context"

	"berth.dev/berth/api"
)

// CreateUser returns a new credential, which [Credentials] can turn into a kubeconfig. To withdraw it, revoke the name.
func (c *Client) CreateUser(ctx context.Context, user api.UserRequest) (*api.UserCredential, error) {
	return c.post[api.UserCredential](ctx, groupPath+"/users", user)
}
