package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
)

// ServePeers answers other servers' DialPeer. serve owns the connection.
func (s *Server) ServePeers(serve func(net.Conn)) {
	s.handle(protoPeer, s.acceptRole(RoleServer), func(conn *tls.Conn, _ Peer, _ *hello) {
		if reply(conn, &answer{}) {
			serve(conn)
		}
	})
}

// DialPeer opens a lasting connection to the server at this address, which must have this id.
// It may be of another cluster, or of none yet: that is one of the things that servers ask each other.
func (s *Server) DialPeer(ctx context.Context, address, id string) (net.Conn, error) {
	conn, err := s.dialServer(ctx, address, id, protoPeer, hello{})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (s *Server) dialServer(ctx context.Context, address, id, proto string, h hello) (*tls.Conn, error) {
	conn, err := dial(ctx, address, proto, s.ClientTLS(id))
	if err == nil {
		_, err = greet(ctx, conn, h)
	}
	if err != nil {
		return nil, fmt.Errorf("server at %s: %w", address, err)
	}
	return conn, nil
}
