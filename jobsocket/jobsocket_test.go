package jobsocket

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/api"
)

// serve plays an agent that gives these statuses in turn. For 0 it hangs up.
func serve(t *testing.T, statuses ...int) (*Client, <-chan string) {
	path := filepath.Join(t.TempDir(), "s")
	t.Setenv("BERTH_SOCKET", path)
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	requests := make(chan string, len(statuses))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.Method + " " + r.RequestURI + " " + string(body)
		status := statuses[len(requests)-1]
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
	})}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	t.Cleanup(func() { server.Close() })
	c, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	return c, requests
}

func TestAPutIsRepeatedUntilItHasAnAnswer(t *testing.T) {
	c, requests := serve(t, 0, 503, 504, 204)
	if err := c.PutFinal(t.Context(), "quiesce-3", []byte("state")); err != nil {
		t.Fatal(err)
	}
	for range 4 {
		if got := <-requests; got != "PUT /v1/checkpoint?final=quiesce-3 state" {
			t.Errorf("the request is %q", got)
		}
	}
}

func TestFinalAnswersAreNotRepeated(t *testing.T) {
	c, requests := serve(t, 409, 404, 400)
	_, notFound := c.Checkpoint(t.Context())
	errs := []error{notFound, c.Put(t.Context(), nil), c.SetReady(t.Context(), true), c.Put(t.Context(), make([]byte, api.MaxCheckpointBytes+1))}
	if !errors.Is(errs[0], ErrRefused) || !errors.Is(errs[1], ErrNotFound) || slices.Contains(errs, nil) || len(requests) != 3 {
		t.Errorf("%d requests gave %q", len(requests), errs)
	}
}

func TestWithoutAnAgent(t *testing.T) {
	t.Setenv("BERTH_SOCKET", "")
	if _, err := Open(); !errors.Is(err, ErrNoSocket) {
		t.Errorf("outside a task, Open gave %v", err)
	}
	t.Setenv("BERTH_SOCKET", filepath.Join(t.TempDir(), "s"))
	c, _ := Open()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := c.Next(ctx, ""); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("it gave up with %v", err)
	}
}
