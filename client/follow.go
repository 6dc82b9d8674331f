package client

import (
	"context"
	"fmt"
	"iter"
)

// follow yields each state of one object, and ends with an error when it is gone. It outlasts an outage.
func (c *Client) follow[T Resource](ctx context.Context, namespace, name string, options ListOptions) iter.Seq2[*T, error] {
	options.FieldSelector, options.patient = Named(name).FieldSelector, true
	return func(yield func(*T, error) bool) {
		exists := false
		for event, err := range c.Watch[T](ctx, namespace, options) {
			if err == nil && (event.Type == Deleted || event.Type == Synced && !exists) {
				err = fmt.Errorf("%s %q was deleted", kindFor[T]().Resource().Singular(), name)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			exists = true
			if event.Type != Synced && !yield(event.Object, nil) {
				return
			}
		}
	}
}

type item[T any] struct {
	value T
	err   error
}

// pump runs sequences in the background, until ctx ends.
func pump[T any](ctx context.Context, sequences ...iter.Seq2[T, error]) <-chan item[T] {
	const burst = 256
	items := make(chan item[T], burst)
	for _, sequence := range sequences {
		go func() {
			for value, err := range sequence {
				select {
				case items <- item[T]{value, err}:
				case <-ctx.Done():
					return
				}
			}
		}()
	}
	return items
}
