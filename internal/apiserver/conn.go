package apiserver

import (
	"net"
	"net/http"
)

// ServeConn serves HTTP on one connection in the background, until that closes. It is for use in memory.
func ServeConn(conn net.Conn, handler http.Handler) {
	listener := make(oneConn, 1)
	listener <- conn
	close(listener)
	_ = http.Serve(listener, handler) // it returns once it has taken the connection
}

type oneConn chan net.Conn

func (l oneConn) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (oneConn) Close() error   { return nil }
func (oneConn) Addr() net.Addr { return &net.TCPAddr{} }
