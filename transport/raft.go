package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

// RaftAddress is what Raft's configuration holds for a server: ID@HOST:PORT. Raft sends by address
// alone, and a blank server grants votes, so the address must say who is meant.
func RaftAddress(id, address string) raft.ServerAddress {
	return raft.ServerAddress(id + "@" + address)
}

// SplitRaftAddress reverses RaftAddress.
func SplitRaftAddress(target raft.ServerAddress) (id, address string) {
	id, address, _ = strings.Cut(string(target), "@")
	return id, address
}

// Raft gives the stream layer for raft.NewNetworkTransportWithConfig. It reaches a server only if
// that has the id in the RaftAddress, and the same cluster id and epoch. locate gives the address at which a
// server was last heard of, or "", which is tried beside the stored one.
func (s *Server) Raft(locate func(id string) string) raft.StreamLayer {
	layer := &streamLayer{queue: s.port.newQueue(), server: s, locate: locate}
	layer.addr = raftAddr(RaftAddress(s.config.ID, s.port.Address()))
	s.handle(protoRaft, s.acceptRole(RoleServer), func(conn *tls.Conn, _ Peer, h *hello) {
		if h.Epoch != s.epoch() {
			reply(conn, answerFor(s.wrongEpoch(h)))
		} else if reply(conn, &answer{}) {
			layer.put(conn)
		}
	})
	return layer
}

type raftAddr string

func (raftAddr) Network() string  { return "tcp" }
func (a raftAddr) String() string { return string(a) }

type streamLayer struct {
	*queue
	server *Server
	locate func(id string) string
}

// Dial races the two addresses: the stored one may be out of date, and gossip may lie.
func (l *streamLayer) Dial(target raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	id, stored := SplitRaftAddress(target)
	if id == "" || stored == "" {
		return nil, fmt.Errorf("the Raft address %q is not of the form ID@HOST:PORT", target)
	}
	addresses := []string{stored}
	if heard := l.locate(id); heard != "" && heard != stored {
		addresses = append(addresses, heard)
	}
	if timeout <= 0 {
		timeout = handshakeTimeout
	}
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	type result struct {
		conn *tls.Conn
		err  error
	}
	results := make(chan result)
	for _, address := range addresses {
		go func() {
			conn, err := l.server.dialServer(ctx, address, id, protoRaft, hello{ClusterID: l.server.config.ClusterID(), Epoch: l.server.epoch()})
			results <- result{conn, err}
		}()
	}
	var winner net.Conn
	var failures error
	for range addresses {
		switch r := <-results; {
		case r.err != nil:
			failures = errors.Join(failures, r.err)
		case winner != nil:
			hangUp(r.conn)
		default:
			winner = raftConn{r.conn}
			cancel()
		}
	}
	if winner == nil {
		return nil, failures
	}
	return winner, nil
}

// raftConn closes without waiting for a peer that may be frozen.
type raftConn struct{ *tls.Conn }

func (c raftConn) Close() error { return c.NetConn().Close() }
