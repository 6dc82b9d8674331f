package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func (c *call) logs() error {
	options := api.LogOptions{Follow: flag(c.query, "follow"), Previous: flag(c.query, "previous")}
	if text := c.query.Get("tailLines"); text != "" {
		lines, err := strconv.ParseUint(text, 10, 63)
		if err != nil {
			return apierrors.NewBadRequest(fmt.Sprintf("tailLines %q is not a number", text))
		}
		options.TailLines = int64(lines)
	}
	record, err := c.existing()
	if err != nil {
		return err
	}
	leader, err := c.leader()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(c.r.Context())
	defer cancel(nil)
	output, err := leader.Logs(ctx, record.(*fsm.Task), options)
	if err != nil {
		return blameNode(err)
	}
	go func() {
		cancel(c.whileStanding(ctx))
		output.Close()
	}()

	c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.Header().Set("Trailer", api.LogErrorTrailer)
	out := flushingWriter{c.w}
	if options.Follow {
		_, _ = out.Write(nil) // sends the header; a failure shows again below
	}
	written, err := io.Copy(out, output)
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	switch {
	case err == nil:
	case written == 0 && !options.Follow:
		return blameNode(err)
	default:
		c.w.Header().Set(api.LogErrorTrailer, url.QueryEscape(err.Error()))
	}
	return nil
}

// blameNode is a failure of the node's, so that a client does not take it for a lost leader and try again.
func blameNode(err error) error {
	if status := statusOf(err); status.Code < http.StatusInternalServerError || errors.Is(err, fsm.ErrNotLeader) {
		return err
	}
	return Refusal(http.StatusFailedDependency, "NodeFailed", err.Error())
}

// whileStanding returns an error once the caller is revoked or has expired, and nil when ctx ends.
func (c *call) whileStanding(ctx context.Context) error {
	for checks := time.Tick(checkEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-checks:
			if err := c.checkStanding(); err != nil {
				return err
			}
		}
	}
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
