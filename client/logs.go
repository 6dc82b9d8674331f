package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"berth.dev/berth/api"
)

// Logs returns a task's output, which the caller must close. A read fails if the output was cut short.
func (c *Client) Logs(ctx context.Context, namespace, task string, options api.LogOptions) (io.ReadCloser, error) {
	path, err := c.objectPath(api.KindTask, namespace, task)
	if err != nil {
		return nil, err
	}
	query := url.Values{"follow": {strconv.FormatBool(options.Follow)}, "previous": {strconv.FormatBool(options.Previous)}}
	if options.TailLines > 0 {
		query.Set("tailLines", strconv.FormatInt(options.TailLines, 10))
	}
	answer, err := c.send(ctx, &request{method: http.MethodGet, path: path + "/log", query: query, accept: "*/*", stream: true})
	if err != nil {
		return nil, err
	}
	return logReader{answer.stream.Body, answer.stream}, nil
}

type logReader struct {
	io.ReadCloser
	response *http.Response
}

func (r logReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		if cause, _ := url.QueryUnescape(r.response.Trailer.Get(api.LogErrorTrailer)); cause != "" {
			return n, errors.New(cause)
		}
	}
	return n, err
}
