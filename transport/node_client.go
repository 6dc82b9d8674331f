package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

// NodeConfig identifies a node.
type NodeConfig struct {
	Name       string
	Key        ed25519.PrivateKey
	Membership Membership
	// Token is needed only while the cluster does not know the node.
	Token *Token
	// ClusterID is the pinned one. If it is empty, the first enrolment pins it.
	ClusterID string
	// Epoch is the latest that the node has seen.
	Epoch uint64
}

// NodeClient dials servers for a node. It enrols when it has to, and so gets and renews its
// certificate, which it keeps only in memory: the key is all that a known node needs.
type NodeClient struct {
	config NodeConfig

	mu          sync.Mutex
	clusterID   string
	epoch       uint64
	certificate *tls.Certificate
	received    time.Time
}

// NewNodeClient dials nothing yet.
func NewNodeClient(config NodeConfig) *NodeClient {
	return &NodeClient{config: config, clusterID: config.ClusterID, epoch: config.Epoch}
}

// ClusterID is the pinned cluster id, or "" before the first enrolment.
func (c *NodeClient) ClusterID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.clusterID
}

// Epoch is the latest that any server of the cluster has told of.
func (c *NodeClient) Epoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

func (c *NodeClient) greet(ctx context.Context, conn *tls.Conn, h hello) (*answer, error) {
	h.ClusterID, h.Epoch = c.ClusterID(), c.Epoch()
	a, err := greet(ctx, conn, h)
	if a != nil && (err == nil || h.ClusterID != "") {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.epoch = max(c.epoch, a.Epoch)
	}
	return a, err
}

// OpenSession opens a session with the server at this address, or fails with a *Redirect or another
// refusal. A follower holds the call for up to LeaderWait while its leader is none, or unreachable.
// ctx bounds only the opening. After ErrUnknownNode, the next call enrols with the token.
func (c *NodeClient) OpenSession(ctx context.Context, address, unreachable string) (*NodeSession, error) {
	conn, err := c.open(ctx, address, protoSession, hello{Unreachable: unreachable})
	if err != nil {
		return nil, err
	}
	return NewChannel[LeaderMessage, NodeMessage](conn), nil
}

func (c *NodeClient) open(ctx context.Context, address, proto string, h hello) (*tls.Conn, error) {
	c.mu.Lock()
	certificate := c.certificate
	due := certificate == nil || time.Since(c.received) > certificateRenew
	c.mu.Unlock()
	if due {
		var err error
		if certificate, err = c.enrol(ctx, address, h.Unreachable); err != nil {
			return nil, err
		}
	}
	conn, err := c.dial(ctx, address, proto, certificate)
	if err != nil {
		return nil, err
	}
	if _, err = c.greet(ctx, conn, h); err == nil {
		return conn, nil
	}
	// A TLS alert here is the server's verdict on the certificate, by a clock that may not be ours.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" || errors.Is(err, ErrUnknownNode) {
		c.mu.Lock()
		c.certificate = nil
		c.mu.Unlock()
	}
	return nil, err
}

func (c *NodeClient) dial(ctx context.Context, address, proto string, as *tls.Certificate) (*tls.Conn, error) {
	return dial(ctx, address, proto, dialConfig(c.config.Membership.Fingerprint, "", func() (*tls.Certificate, error) { return as, nil }))
}

func (c *NodeClient) enrol(ctx context.Context, address, unreachable string) (*tls.Certificate, error) {
	conn, err := c.dial(ctx, address, protoEnrol, memberCertificate(c.config.Membership.GossipKey))
	if err != nil {
		return nil, err
	}
	defer hangUp(conn)
	challenge, err := enrolmentChallenge(conn, c.config.Name)
	if err != nil {
		return nil, err
	}
	key := c.config.Key
	e := &enrolment{Name: c.config.Name, PublicKey: key.Public().(ed25519.PublicKey), Proof: ed25519.Sign(key, challenge)}
	if c.config.Token != nil {
		e.Credential = c.config.Token.credential
	}
	a, err := c.greet(ctx, conn, hello{Unreachable: unreachable, Enrolment: e})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.ClusterID == "" {
		return nil, errors.New("the server does not know its cluster's id yet")
	}
	if err := sameCluster(c.clusterID, a.ClusterID); err != nil {
		return nil, err
	}
	c.clusterID, c.received = a.ClusterID, time.Now()
	c.certificate = &tls.Certificate{Certificate: [][]byte{a.Certificate}, PrivateKey: key}
	return c.certificate, nil
}
