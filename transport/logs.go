package transport

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
)

// A log stream is frames of raw output, an empty frame, and an answer that says how it ended.
const maxLogChunk = 64<<10 - headerSize

// SendLogs dials the leader and sends what write produces as the stream with this id. write's error
// goes to the reader. Its context ends when the reader goes away.
func (c *NodeClient) SendLogs(ctx context.Context, leader string, stream uint64, write func(context.Context, io.Writer) error) error {
	opening, opened := context.WithTimeout(ctx, handshakeTimeout)
	conn, err := c.open(opening, leader, protoLogs, hello{Stream: stream})
	opened()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { hangUp(conn) })
	go func() {
		// The reader sends nothing, so this returns when it closes.
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()
	failure := write(ctx, &logWriter{conn: conn})
	if ctx.Err() != nil {
		return ctx.Err() // without an ending, so that the reader does not take the output for complete
	}
	if _, err := conn.Write(make([]byte, headerSize)); err != nil {
		return err
	}
	return writeFrame(conn, answerFor(failure))
}

// logWriter has no deadline: a reader may be as slow as a person at a pager.
type logWriter struct {
	conn  net.Conn
	frame []byte
}

func (w *logWriter) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, maxLogChunk) {
		w.frame = append(binary.BigEndian.AppendUint32(w.frame[:0], uint32(len(chunk))), chunk...)
		if _, err := w.conn.Write(w.frame); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

type logReader struct {
	conn net.Conn
	left int64 // of the current frame
	err  error
}

func (r *logReader) Read(p []byte) (int, error) {
	if r.err == nil && r.left == 0 {
		r.err = r.nextFrame()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.conn.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	if err != nil {
		r.err = brokeOff(err)
	}
	return n, r.err
}

func (r *logReader) nextFrame() (err error) {
	if r.left, err = readLength(r.conn); err != nil {
		return brokeOff(err)
	}
	if r.left > 0 {
		return nil
	}
	if _, err := readAnswer(r.conn); err != nil {
		return err
	}
	return io.EOF
}

func brokeOff(err error) error { return fmt.Errorf("the log stream broke off: %w", unexpected(err)) }

func (r *logReader) Close() error {
	hangUp(r.conn)
	return nil
}
