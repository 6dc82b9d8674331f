package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const retryEvery = 10 * time.Millisecond

// Client is an agent's connection to the keeper.
type Client struct {
	wire *wire
	pid  int // the keeper's
}

// Attach connects to the keeper of a data directory, and starts one if there is none.
// A tethered keeper shuts down when the connection closes.
func Attach(ctx context.Context, dataDir string, tethered bool) (*Client, *Welcome, error) {
	for {
		w, welcome, err := greet(ctx, dataDir, hello{Version: protocolVersion, Tethered: tethered})
		switch {
		case err == nil && welcome.Version == protocolVersion:
			return &Client{w, welcome.PID}, welcome, nil
		case err == nil:
			w.close()
			return nil, nil, fmt.Errorf("the running keeper speaks protocol %d and this berth speaks %d: drain the node, then send the keeper SIGTERM",
				welcome.Version, protocolVersion)
		case running(dataDir): // it is starting, or shutting down
			err = pause(ctx)
		default:
			err = launch(ctx, dataDir)
		}
		if err != nil {
			return nil, nil, err
		}
	}
}

// Send queues a request. If the keeper is gone, Receive says so.
func (c *Client) Send(request Request) { c.wire.send(request) }

// Flush waits until the requests so far would reach the keeper even if this process died. It is false if they may not.
func (c *Client) Flush() bool { return c.wire.drain() }

// Receive waits for a process to start or end.
func (c *Client) Receive() (Record, error) {
	var record Record
	err := c.wire.decoder.Decode(&record)
	return record, err
}

// KillGroup ends a task's process group without the keeper's help. It does nothing once the keeper has
// reaped the main process, whose pid may then be a stranger's.
func (c *Client) KillGroup(pid int32) {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return
	}
	if stat, err := process.Stat(); err == nil && stat.PPID == c.pid {
		_ = syscall.Kill(-int(pid), syscall.SIGKILL)
	}
}

// Close detaches.
func (c *Client) Close() { c.wire.close() }

// Shutdown ends the keeper of a data directory and all its tasks, and waits until they are gone.
func Shutdown(ctx context.Context, dataDir string) error {
	if _, err := os.Stat(homePath(dataDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	heard, err := dismiss(ctx, dataDir)
	if heard || err != nil {
		return err
	}
	// A keeper that was killed, even just now, may have left processes, which the next one ends.
	if err := launch(ctx, dataDir); err != nil {
		return err
	}
	_, err = dismiss(ctx, dataDir)
	return err
}

// dismiss waits until no keeper runs, and reports whether one heard that it should shut down.
func dismiss(ctx context.Context, dataDir string) (heard bool, err error) {
	for running(dataDir) {
		_, _, err := greet(ctx, dataDir, hello{Version: protocolVersion, Shutdown: true})
		heard = heard || errors.Is(err, io.EOF) // it hangs up when it has read that
		if err := pause(ctx); err != nil {
			return heard, fmt.Errorf("wait for the keeper of %s: %w", dataDir, err)
		}
	}
	return heard, nil
}

func greet(ctx context.Context, dataDir string, greeting hello) (*wire, *Welcome, error) {
	dir, err := os.Open(homePath(dataDir))
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketIn(dir))
	if err != nil {
		return nil, nil, err
	}
	w := newWire(conn)
	defer context.AfterFunc(ctx, w.close)()
	w.send(greeting)
	var welcome Welcome
	if err := w.decoder.Decode(&welcome); err != nil {
		w.close()
		return nil, nil, err
	}
	return w, &welcome, nil
}

func running(dataDir string) bool {
	lock, err := lockExisting(homePath(dataDir))
	if err == nil {
		Unlock(lock)
	}
	return errors.Is(err, ErrLocked)
}

// launch starts a keeper in a session of its own, and waits until it listens.
func launch(ctx context.Context, dataDir string) error {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	name, err := os.Executable()
	if err != nil {
		return err
	}
	complaints, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer complaints.Close()
	command := &exec.Cmd{
		Path: "/proc/self/exe", // still works when the file has been replaced or deleted
		Args: []string{name, "keeper", "--data-dir", dataDir},
		Env:  []string{}, Dir: "/", Stderr: stderr,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = command.Start()
	stderr.Close()
	if err != nil {
		return fmt.Errorf("start the keeper: %w", err)
	}
	go command.Wait() //nolint:errcheck // only reaps it; the connection tells when it ends
	defer context.AfterFunc(ctx, func() { complaints.Close() })()
	complaint, _ := io.ReadAll(io.LimitReader(complaints, 4096))
	switch {
	case ctx.Err() != nil || running(dataDir):
		return ctx.Err()
	case len(complaint) > 0:
		return errors.New(strings.TrimSpace(string(complaint)))
	}
	return errors.New("the keeper exited as it started")
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(retryEvery):
		return nil
	}
}
