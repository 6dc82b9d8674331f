package transport

import (
	"context"
	"crypto/tls"
	"net"
)

// MemberStreams accepts and dials connections between any two members. Both prove that they hold the gossip key.
type MemberStreams struct {
	*queue
	proto  string
	client *tls.Config
}

// GossipStreams adds memberlist's TCP side to the port.
func (p *Port) GossipStreams(key GossipKey) *MemberStreams { return p.memberStreams(protoGossip, key) }

// FactsStreams adds the connections on which members ask each other for signed facts.
func (p *Port) FactsStreams(key GossipKey) *MemberStreams { return p.memberStreams(protoFacts, key) }

func (p *Port) memberStreams(proto string, key GossipKey) *MemberStreams {
	member := memberCertificate(key)
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*member},
		// The certificate has no issuer. The key in it is what counts.
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, VerifyConnection: verifyMember(member),
	}
	streams := &MemberStreams{queue: p.newQueue(), proto: proto, client: config.Clone()}
	p.handle(proto, config, streams.put)
	return streams
}

// Dial opens a stream to any member. It fails with ErrForeign if that one has another key.
func (m *MemberStreams) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := dial(ctx, address, m.proto, m.client)
	if err != nil {
		return nil, err
	}
	return conn, nil
}
