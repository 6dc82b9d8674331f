package client

import (
	"context"
	"errors"

	"berth.dev/berth/api"
)

var (
	// ErrDrainExpired means that the deadline passed. The node stays cordoned, and what is left keeps running.
	ErrDrainExpired = errors.New("the drain reached its deadline")
	// ErrDrainCanceled means that the node was uncordoned before it was empty.
	ErrDrainCanceled = errors.New("the drain was canceled")
)

// Drain is StartDrain, then AwaitDrain.
func (c *Client) Drain(ctx context.Context, node string, drain api.Drain, progress func(api.DrainStatus)) (api.DrainStatus, error) {
	if err := c.StartDrain(ctx, node, drain); err != nil {
		return api.DrainStatus{}, err
	}
	return c.AwaitDrain(ctx, node, progress)
}

// StartDrain cordons a node and asks for its work to be moved. The drain goes on without the caller.
func (c *Client) StartDrain(ctx context.Context, node string, drain api.Drain, options ...Option) error {
	if drain.ID == "" {
		drain.ID = randomID()
	}
	request := specFields{"id": drain.ID, "deadline": drain.Deadline, "force": drain.Force}
	return c.setSpec(ctx, api.KindNode, "", node, specFields{"unschedulable": true, "drain": request}, options)
}

// AwaitDrain waits until a node's latest drain has emptied it. It calls progress,
// if that is not nil, after each change. The latest status is returned with an error too.
func (c *Client) AwaitDrain(ctx context.Context, node string, progress func(api.DrainStatus)) (latest api.DrainStatus, err error) {
	for current, err := range c.follow[api.Node](ctx, "", node, ListOptions{}) {
		if err != nil {
			return latest, err
		}
		asked, status := current.Spec.Drain, current.Status.Drain
		if asked == nil {
			break
		}
		if status == nil || status.ID != asked.ID {
			continue
		}
		if latest = *status; progress != nil {
			progress(latest)
		}
		switch status.Phase {
		case api.Drained:
			return latest, nil
		case api.DrainExpired:
			return latest, ErrDrainExpired
		}
	}
	return latest, ErrDrainCanceled
}
