// Package transport owns a member's one port and all that crosses it: the cluster secret and the
// keys, tokens and certificates that derive from it, mutual TLS with roles, msgpack framing, and
// the handshakes of Raft, gossip, links between servers, enrolment, sessions and log streams.
//
// A Port listens. A Server adds a server's protocols to it, and a NodeClient dials them.
package transport
