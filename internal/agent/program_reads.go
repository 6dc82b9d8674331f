package agent

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"
)

// programReads reads the start of each program before the keeper is asked to run it, so that a file server that has gone
// quiet holds up its own tasks alone. In exec it would hold up the whole keeper.
type programReads struct {
	// underWay has a channel for each path. A read that hangs takes a thread, so those who come later share it.
	underWay sync.Map
}

// await fails only if ctx ends first. Any other failure is exec's to report.
func (r *programReads) await(ctx context.Context, path string) error {
	entry, shared := r.underWay.LoadOrStore(path, make(chan struct{}))
	done := entry.(chan struct{})
	if !shared {
		go func() {
			readStart(path)
			r.underWay.Delete(path)
			close(done)
		}()
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func readStart(path string) {
	if !isProgram(path) {
		return
	}
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil { // in fewer calls than os.Open
		_, _ = unix.Read(fd, make([]byte, 1))
		unix.Close(fd)
	}
}
