// Package jobsocket lets a program that runs as a berth task talk to its node: to say that it is ready, to find other
// workloads, and to pass its state to the task that replaces it.
//
// Every call carries on through a restart of the agent or a change of leader, until its context ends.
package jobsocket

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// MaxCheckpoint is the most bytes that a checkpoint may have.
const MaxCheckpoint = 64 << 10

const firstPause, maxPause = 5 * time.Millisecond, 250 * time.Millisecond

var (
	// ErrNoSocket means that the program does not run as a task.
	ErrNoSocket = errors.New("BERTH_SOCKET is not set")
	// ErrNotFound means that there is no such checkpoint or workload.
	ErrNotFound = errors.New("not found")
	// ErrRefused means that the task may not do this now, as when it is not its index's released owner.
	// If an earlier try of the same put went unanswered, that one may have been stored.
	ErrRefused = errors.New("refused")
)

// Client is a task's end of its job socket. It is safe for concurrent use, but make one put at a time.
type Client struct{ http http.Client }

// Open finds the socket of the task that this process belongs to.
func Open() (*Client, error) {
	path := os.Getenv("BERTH_SOCKET")
	if path == "" {
		return nil, ErrNoSocket
	}
	return &Client{http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		},
	}}}, nil
}

// SetReady says whether the task is ready. The workload must have `ready: {socket: true}`.
func (c *Client) SetReady(ctx context.Context, ready bool) error {
	method := http.MethodDelete
	if ready {
		method = http.MethodPut
	}
	_, err := c.call(ctx, method, "ready", nil)
	return err
}

// Word tells a process what to do: Release, Resume, or a word for which IsQuiesce is true.
type Word string

const (
	// Release is always the first word. The process now owns its index: it gets the checkpoint, and takes in work.
	Release Word = "release"
	// Resume calls off a quiesce. The process takes in work again, with the state that it has.
	Resume Word = "resume"
)

// IsQuiesce reports whether the process must stop taking in work, and then call PutFinal with this word.
func (w Word) IsQuiesce() bool { return strings.HasPrefix(string(w), "quiesce-") }

// Next waits for the word that follows the last one that the process heard, which is "" at its start.
func (c *Client) Next(ctx context.Context, last Word) (Word, error) {
	word, err := c.call(ctx, http.MethodGet, "next?after="+url.QueryEscape(string(last)), nil)
	return Word(bytes.TrimSpace(word)), err
}

// Checkpoint gets the latest checkpoint of the task's index, or ErrNotFound. Until Release, another may follow it.
func (c *Client) Checkpoint(ctx context.Context) ([]byte, error) {
	return c.call(ctx, http.MethodGet, "checkpoint", nil)
}

// Put returns nil once a quorum of servers has the checkpoint. If ctx ends first, it may have been stored, though
// never over a later one.
func (c *Client) Put(ctx context.Context, checkpoint []byte) error {
	_, err := c.call(ctx, http.MethodPut, "checkpoint", checkpoint)
	return err
}

// PutFinal is Put in answer to a quiesce. After nil, and after ErrRefused too, the process waits for the next word.
func (c *Client) PutFinal(ctx context.Context, quiesce Word, checkpoint []byte) error {
	_, err := c.call(ctx, http.MethodPut, "checkpoint?final="+url.QueryEscape(string(quiesce)), checkpoint)
	return err
}

// Endpoint is one port of one task that is ready and takes in work.
type Endpoint struct {
	Task  string `json:"task"`
	Index int    `json:"index"`
	// Name is the port's. It and Port are empty for a task without ports.
	Name string `json:"name"`
	Host string `json:"host"`
	Port int    `json:"port"`
}

// Endpoints lists those of a workload in the task's namespace, or gives ErrNotFound.
func (c *Client) Endpoints(ctx context.Context, workload string) ([]Endpoint, error) {
	body, err := c.call(ctx, http.MethodGet, "endpoints/"+url.PathEscape(workload), nil)
	if err != nil {
		return nil, err
	}
	var list struct {
		Items []Endpoint `json:"items"`
	}
	err = json.Unmarshal(body, &list)
	return list.Items, err
}

// call repeats a request until it has a final answer. Each of the socket's requests is safe to repeat.
func (c *Client) call(ctx context.Context, method, path string, content []byte) ([]byte, error) {
	if len(content) > MaxCheckpoint { // the agent would hang up on the rest, which looks like a restart
		return nil, fmt.Errorf("job socket: the checkpoint has %d bytes, and may have %d", len(content), MaxCheckpoint)
	}
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		status, body, err := c.try(ctx, method, path, content)
		switch reason := strings.TrimSpace(string(body)); {
		case errors.Is(err, os.ErrPermission):
			return nil, fmt.Errorf("job socket: %w", err)
		case err != nil:
		case status < http.StatusMultipleChoices:
			return body, nil
		case status == http.StatusNotFound:
			return nil, fmt.Errorf("job socket: %w: %s", ErrNotFound, reason)
		case status == http.StatusConflict:
			return nil, fmt.Errorf("job socket: %w: %s", ErrRefused, strings.TrimPrefix(reason, "refused: "))
		case status < http.StatusInternalServerError:
			return nil, fmt.Errorf("job socket: %s", reason)
		default:
			err = errors.New(reason)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("job socket: %w (last try: %w)", ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}

func (c *Client) try(ctx context.Context, method, path string, content []byte) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://berth/v1/"+path, bytes.NewReader(content))
	if err != nil {
		return 0, nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
