package apiserver

import (
	"encoding/json/v2"
	"net/http"
	"time"
)

const (
	streamChunk = 64 << 10
	// stallLimit is how long a reader may take no bytes before it is cut off.
	stallLimit = 20 * time.Second
)

// stream writes a long response in chunks. After a failure it drops what it is given.
type stream struct {
	w        http.ResponseWriter
	buffer   []byte
	extended time.Time
	err      error
}

func newStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", jsonType)
	return &stream{w: w}
}

func (s *stream) text(text string) { s.buffer = append(s.buffer, text...) }

// Write implements io.Writer.
func (s *stream) Write(data []byte) (int, error) {
	if s.buffer = append(s.buffer, data...); len(s.buffer) >= streamChunk {
		s.drain()
	}
	return len(data), s.err
}

func (s *stream) value(value any) {
	if s.err == nil {
		s.err = json.MarshalWrite(s, value, encoding)
	}
}

func (s *stream) drain() {
	if s.err == nil {
		s.extend()
		_, s.err = s.w.Write(s.buffer)
	}
	if s.buffer = s.buffer[:0]; cap(s.buffer) > 4*streamChunk {
		s.buffer = nil
	}
}

func (s *stream) flush() {
	if s.drain(); s.err == nil {
		s.err = http.NewResponseController(s.w).Flush()
	}
}

// extend moves the write deadline on. An idle stream must call it too.
func (s *stream) extend() {
	if now := time.Now(); now.Sub(s.extended) > stallLimit/10 {
		s.extended = now
		_ = http.NewResponseController(s.w).SetWriteDeadline(now.Add(stallLimit)) // without a connection, nothing can stall
	}
}
