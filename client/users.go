package client

import (
	"context"
	"encoding/json"
	"net/http"

	"berth.dev/berth/api"
)

// CreateUser returns a new credential, which [Credentials] can turn into a kubeconfig. To withdraw it, revoke the name.
func (c *Client) CreateUser(ctx context.Context, user api.UserRequest) (*api.UserCredential, error) {
	body, err := json.Marshal(user)
	if err != nil {
		return nil, err
	}
	credential := new(api.UserCredential)
	return result(credential, c.call(ctx, &request{method: http.MethodPost, path: groupPath + "/users", body: body, repeatable: true}, credential))
}
