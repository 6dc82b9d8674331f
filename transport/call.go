package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"time"
)

// callTimeout bounds a call between servers.
const callTimeout = 30 * time.Second

// callHandler reads the request, and writes an answer and then the result.
type callHandler func(ctx context.Context, conn *tls.Conn, from Peer) error

// HandleCall answers other servers' calls of this name.
func (s *Server) HandleCall[In, Out any](name string, handler func(ctx context.Context, from Peer, in *In) (*Out, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[name] = func(ctx context.Context, conn *tls.Conn, from Peer) error {
		in, err := readFrame[In](conn, MaxFrame)
		if err != nil {
			return err
		}
		out, failure := handler(ctx, from, in)
		if err := writeFrame(conn, answerFor(failure)); err != nil || failure != nil {
			return err
		}
		return writeFrame(conn, out)
	}
}

func (s *Server) serveCall(conn *tls.Conn, from Peer, h *hello) {
	s.mu.Lock()
	handler := s.calls[h.Call]
	s.mu.Unlock()
	if handler == nil {
		reply(conn, answerFor(fmt.Errorf("server %s does not know the call %q", s.config.Name, h.Call)))
		return
	}
	ctx, cancel := context.WithTimeout(s.port.ctx, callTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { hangUp(conn) })
	if !reply(conn, &answer{}) {
		return
	}
	if err := handler(ctx, conn, from); err != nil {
		s.port.log.Debug("a call broke off", "call", h.Call, "from", from.Name, "error", err)
	}
}

// Call asks the server at this address, which must have this id unless that is empty. The handler's
// error comes back as text. A server that has pinned another cluster id refuses with ErrWrongCluster.
func (s *Server) Call[In, Out any](ctx context.Context, address, id, name string, in *In) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := s.dialServer(ctx, address, id, protoCall, name)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { hangUp(conn) })
	if err = writeFrame(conn, in); err == nil {
		_, err = readAnswer(conn)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return readFrame[Out](conn, MaxFrame)
}

func (s *Server) dialServer(ctx context.Context, address, id, proto, call string) (*tls.Conn, error) {
	conn, err := dial(ctx, address, proto, s.ClientTLS(id))
	if err == nil {
		_, err = greet(ctx, conn, hello{ClusterID: s.config.ClusterID(), Call: call})
	}
	if err != nil {
		return nil, fmt.Errorf("server at %s: %w", address, err)
	}
	return conn, nil
}
