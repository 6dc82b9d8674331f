package transport

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// queue hands one protocol's connections to a library that wants a net.Listener.
type queue struct {
	conns  chan net.Conn
	addr   net.Addr
	ctx    context.Context
	cancel context.CancelFunc
}

func (p *Port) newQueue() *queue {
	q := &queue{conns: make(chan net.Conn), addr: net.TCPAddrFromAddrPort(p.address)}
	q.ctx, q.cancel = context.WithCancel(p.ctx)
	return q
}

func (q *queue) put(conn *tls.Conn) {
	select {
	case q.conns <- conn:
		return
	case <-q.ctx.Done():
	case <-time.After(handshakeTimeout):
	}
	hangUp(conn)
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.cancel()
	return nil
}

func (q *queue) Addr() net.Addr { return q.addr }
