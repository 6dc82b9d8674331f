package keeper

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/keeper/tasklog"
)

const (
	pipeSize    = 64 << 10
	maxPipeSize = 1 << 20 // what an unprivileged task can raise it to
)

// A quiet task holds no buffer.
var buffers = sync.Pool{New: func() any { return new([pipeSize]byte) }}

// outputPipe makes the pipe that is both standard output and standard error, so that their order is kept.
func outputPipe(user *User) (pipe [2]int, err error) {
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return pipe, fmt.Errorf("make a pipe: %w", err)
	}
	if user != nil {
		_ = unix.Fchown(pipe[1], int(user.UID), int(user.GID)) // lets the task open /dev/stdout
	}
	return pipe, nil
}

// capture copies one attempt's output to its log.
type capture struct {
	pipe *os.File
	done chan struct{}
}

func startCapture(fd int, store *tasklog.Store, of Record) *capture {
	_ = unix.SetNonblock(fd, true) // cannot fail on an open pipe
	c := &capture{pipe: os.NewFile(uintptr(fd), "output"), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer c.pipe.Close()
		log := store.Begin(of.Key.Task, of.Attempt)
		defer log.Close()
		raw, _ := c.pipe.SyscallConn()
		for ended := false; !ended; {
			err := raw.Read(func(uintptr) (progress bool) {
				progress, ended = copyOnce(fd, log)
				return progress || ended
			})
			if err != nil {
				break
			}
		}
		for range maxPipeSize / pipeSize {
			if progress, _ := copyOnce(fd, log); !progress {
				break
			}
		}
	}()
	return c
}

func copyOnce(fd int, log *tasklog.Writer) (progress, ended bool) {
	buffer := buffers.Get().(*[pipeSize]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(fd, buffer[:])
	if n > 0 {
		log.Append(buffer[:n])
	}
	return n > 0, n <= 0 && !errors.Is(err, unix.EAGAIN)
}

// finish writes what is in the pipe. It does not wait for the pipe's end, which the task may have passed to a stranger.
func (c *capture) finish() {
	_ = c.pipe.SetReadDeadline(time.Now())
	<-c.done
}
