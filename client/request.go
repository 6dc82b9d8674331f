package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	jsonType      = "application/json"
	firstBackoff  = 10 * time.Millisecond
	maxBackoff    = 200 * time.Millisecond
	maxStatusSize = 4 << 20
)

var (
	// ErrOutcomeUnknown marks a write that may or may not have taken effect.
	ErrOutcomeUnknown = errors.New("the outcome is not known")
	// ErrUnavailable marks a request that no server could take. It changed nothing.
	ErrUnavailable = errors.New("the cluster is unavailable")
)

// IsOutcomeUnknown reports whether a write that failed with err may still have taken effect.
func IsOutcomeUnknown(err error) bool { return errors.Is(err, ErrOutcomeUnknown) }

// outcomeUnknown does not wrap its cause, which must not pass for a refusal.
func outcomeUnknown(cause error) error { return fmt.Errorf("%w: %s", ErrOutcomeUnknown, cause.Error()) }

type request struct {
	method      string
	path        string
	query       url.Values
	accept      string
	contentType string
	body        []byte
	// repeatable says that a second delivery of this write does no harm.
	repeatable bool
	// stream leaves the response's body to the caller.
	stream bool
	// inDoubt is set once an attempt at a write may have taken effect.
	inDoubt bool
}

func (r *request) writes() bool { return r.method != http.MethodGet && !r.query.Has("dryRun") }

// reply has a successful response's body: read, or for a stream, open.
type reply struct {
	data   []byte
	stream *http.Response
}

// call sends a request, and decodes the answer into out unless that is nil.
func (c *Client) call(ctx context.Context, r *request, out any) error {
	answer, err := c.send(ctx, r)
	if err != nil || out == nil {
		return err
	}
	if err := json.Unmarshal(answer.data, out); err != nil {
		return fmt.Errorf("decode the answer to %s %s: %w", r.method, r.path, err)
	}
	return nil
}

// get reads something that is not an object.
func (c *Client) get[Answer any](ctx context.Context, path string) (*Answer, error) {
	answer := new(Answer)
	return result(answer, c.call(ctx, &request{method: http.MethodGet, path: path}, answer))
}

// post asks a question that stores nothing, and so may be asked twice.
func (c *Client) post[Answer, Question any](ctx context.Context, path string, question Question, options ...Option) (*Answer, error) {
	body, err := json.Marshal(question)
	if err != nil {
		return nil, err
	}
	answer := new(Answer)
	return result(answer, c.call(ctx, &request{method: http.MethodPost, path: path, query: writeQuery(options), body: body, repeatable: true}, answer))
}

// send tries a request until a server accepts or refuses it, or trying again is unsafe or hopeless.
func (c *Client) send(ctx context.Context, r *request) (reply, error) {
	var firstFailure time.Time
	var cause error
	var tried []string
	patience := c.config.Patience / 4
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		via, began := c.link.Load(), time.Now()
		answer, connected, err := r.attempt(ctx, via)
		if err == nil || refused(err) {
			return answer, err
		}
		if hopeless(err) {
			return reply{}, fmt.Errorf("the kubeconfig does not belong to the cluster at %s: %w", strings.Join(c.config.Servers, ", "), err)
		}
		tried = slices.Compact(slices.Sorted(slices.Values(slices.Concat(tried, c.config.Servers, *via.dialled.Load()))))
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if connected {
			patience, began = c.config.Patience, time.Now()
			r.inDoubt = r.inDoubt || r.writes() && !apierrors.IsServiceUnavailable(err)
		}
		if firstFailure.IsZero() {
			firstFailure = began
		}
		if ctx.Err() == nil {
			c.moveOn(via)
		}
		if r.inDoubt && !r.repeatable || time.Since(firstFailure) >= patience || !sleep(ctx, backoff) {
			return reply{}, giveUp(ctx, r, tried, cause)
		}
	}
}

func giveUp(ctx context.Context, r *request, tried []string, cause error) error {
	if r.inDoubt {
		return outcomeUnknown(cause)
	}
	var err error
	if _, named := errors.AsType[dialError](cause); named {
		err = fmt.Errorf("%w: no server answers (%w)", ErrUnavailable, cause)
	} else {
		err = fmt.Errorf("%w (tried %s): %w", ErrUnavailable, strings.Join(tried, ", "), cause)
	}
	if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", err, ctx.Err())
	}
	return err
}

// attempt sends the request once. Unless it connected, no server has seen it.
func (r *request) attempt(ctx context.Context, via *link) (answer reply, connected bool, err error) {
	var gotConn atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { gotConn.Store(true) }})
	target := "https://" + serverName + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	message, err := http.NewRequestWithContext(ctx, r.method, target, bytes.NewReader(r.body))
	if err != nil {
		return reply{}, false, apierrors.NewBadRequest(err.Error())
	}
	message.Header.Set("User-Agent", "berth")
	message.Header.Set("Accept", cmp.Or(r.accept, jsonType))
	if r.body != nil {
		message.Header.Set("Content-Type", cmp.Or(r.contentType, jsonType))
	}
	response, err := via.transport.RoundTrip(message)
	if err != nil {
		return reply{}, gotConn.Load(), err
	}
	if via.client.config.Learn {
		via.client.servers.learn(response, *via.server.Load())
	}
	if r.stream && response.StatusCode == http.StatusOK {
		return reply{stream: response}, true, nil
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return reply{}, true, statusError(r.method, response)
	}
	answer.data, err = io.ReadAll(response.Body)
	return answer, true, err
}

func statusError(method string, response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxStatusSize)) // the code alone will do
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Status == metav1.StatusFailure {
		return &apierrors.StatusError{ErrStatus: status}
	}
	return apierrors.NewGenericServerResponse(response.StatusCode, method, schema.GroupResource{}, "", string(body), 0, true)
}

// refused reports whether err is the cluster's answer, as opposed to a failure to get one.
func refused(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return false
	}
	code := status.ErrStatus.Code
	return code != http.StatusBadGateway && code != http.StatusServiceUnavailable && code != http.StatusGatewayTimeout
}

// hopeless reports whether one side does not accept the other's certificate.
func hopeless(err error) bool {
	if dial, ok := errors.AsType[dialError](err); ok {
		return dial.foreign()
	}
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error" && strings.Contains(alert.Err.Error(), "certificate")
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
