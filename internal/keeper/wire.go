package keeper

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"

	"github.com/vmihailenco/msgpack/v5"
)

// maxBacklog is how much may wait for a peer that has stopped reading. The two then attach afresh.
const maxBacklog = 256 << 20

// wire is a stream of msgpack values on which sending never blocks.
// Both ends run as one user, behind a directory that only it can enter.
type wire struct {
	conn    net.Conn
	decoder *msgpack.Decoder

	mu      sync.Mutex
	backlog bytes.Buffer
	writing bool
	closed  atomic.Bool
	written sync.Cond // signalled when writing ends
}

func newWire(conn net.Conn) *wire {
	w := &wire{conn: conn, decoder: msgpack.NewDecoder(conn)}
	w.written.L = &w.mu
	return w
}

func (w *wire) send[Message hello | Welcome | Request | Record](message Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlog.Len() > maxBacklog || msgpack.NewEncoder(&w.backlog).Encode(message) != nil {
		w.close()
		return
	}
	if !w.writing {
		w.writing = true
		go w.flush()
	}
}

func (w *wire) flush() {
	for {
		w.mu.Lock()
		data := w.backlog.Bytes()
		w.backlog, w.writing = bytes.Buffer{}, len(data) > 0
		w.mu.Unlock()
		if len(data) == 0 {
			w.written.Broadcast()
			return
		}
		if _, err := w.conn.Write(data); err != nil {
			w.close()
		}
	}
}

// drain waits until the kernel has all that was sent, and reports whether the connection lasted.
func (w *wire) drain() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.writing {
		w.written.Wait()
	}
	return !w.closed.Load()
}

func (w *wire) close() {
	w.closed.Store(true)
	_ = w.conn.Close()
}
