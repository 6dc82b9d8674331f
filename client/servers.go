package client

import (
	"context"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Backup returns the cluster's whole state, with every acknowledged write, as `berth restore` reads it. It is for admins.
func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	answer, err := c.send(ctx, &request{method: http.MethodGet, path: groupPath + "/backup", accept: "*/*"})
	return answer.data, err
}

// RemoveServer takes a server out of the quorum for good, and stops it if it is running. It is for admins.
func (c *Client) RemoveServer(ctx context.Context, name string) error {
	r := &request{method: http.MethodDelete, path: groupPath + "/servers/" + url.PathEscape(name), repeatable: true}
	if err := c.call(ctx, r, nil); !r.inDoubt || !apierrors.IsNotFound(err) {
		return err
	}
	return nil // an earlier attempt did it
}
