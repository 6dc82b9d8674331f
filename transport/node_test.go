package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/api"
)

// cluster is a leader and a follower over a table of nodes.
type cluster struct {
	secret           *ClusterSecret
	leader, follower *Server
	logs             chan io.ReadCloser
	routed           chan struct{} // gets a value when the follower looks for the leader

	mu      sync.Mutex
	nodes   map[string]string // id by name
	tiers   map[string]api.Trust
	revoked bool
	route   Route // the follower's
}

func startCluster(t testing.TB) *cluster {
	c := &cluster{
		secret: NewClusterSecret(), logs: make(chan io.ReadCloser, 1), routed: make(chan struct{}, 100),
		nodes: map[string]string{}, tiers: map[string]api.Trust{},
	}
	c.leader, c.follower = startServer(t, c.secret, "a", "c1"), startServer(t, c.secret, "b", "c1")
	c.route = Route{Address: c.leader.port.Address()}
	c.leader.ServeNodes(NodeHandlers{Route: func() Route { return Route{Leader: c} }, Enrol: c.enrol})
	c.follower.ServeNodes(NodeHandlers{Route: func() Route {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.routed <- struct{}{}
		return c.route
	}})
	return c
}

func (c *cluster) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *cluster) enrol(_ context.Context, node Peer, token TokenClaims) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[node.Name] != "" {
		return ErrNameTaken
	}
	c.nodes[node.Name], c.tiers[node.Name] = node.ID, token.Trust
	return nil
}

func (c *cluster) Admit(peer Peer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.revoked:
		return ErrRevoked
	case peer.ID != NodeID(peer.PublicKey) || c.nodes[peer.Name] != peer.ID:
		return ErrUnknownNode
	}
	return nil
}

func (c *cluster) ServeSession(_ Peer, session *LeaderSession) error {
	m, err := session.Recv()
	if err != nil {
		return err
	}
	return session.Send(&LeaderMessage{Renewed: m.Renewal.Sequence})
}

func (c *cluster) DeliverLogs(_ Peer, stream uint64, body io.ReadCloser) {
	if stream == 5 {
		c.logs <- body
	}
}

func (c *cluster) nodeConfig(expires time.Time) NodeConfig {
	_, key, _ := ed25519.GenerateKey(nil)
	return NodeConfig{Name: "n1", Key: key, Membership: c.secret.Membership(), Token: must(c.secret.NewToken(api.TrustPinned, expires))}
}

// renew opens a session, and has one renewal answered.
func (c *cluster) renew(client *NodeClient) error {
	session, err := client.OpenSession(context.Background(), c.leader.port.Address(), "")
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.Send(&NodeMessage{Renewal: &Renewal{Sequence: 3}}); err != nil {
		return err
	}
	m, err := session.Recv()
	if err == nil && m.Renewed != 3 {
		return errors.New("the answer is not to the renewal")
	}
	return err
}

func TestNodeEnrolsOnceAndThenNeedsOnlyItsKey(t *testing.T) {
	c := startCluster(t)
	config := c.nodeConfig(time.Time{})
	client := NewNodeClient(config)
	wantRefusal(t, c.renew(client), nil)
	c.change(func() {
		if client.ClusterID() != "c1" || c.tiers["n1"] != api.TrustPinned {
			t.Errorf("it pinned %q, and has the tier %q", client.ClusterID(), c.tiers["n1"])
		}
	})
	config.Token = nil
	wantRefusal(t, c.renew(NewNodeClient(config)), nil)
	config.Token = c.nodeConfig(time.Now().Add(-time.Hour)).Token
	wantRefusal(t, c.renew(NewNodeClient(config)), nil)

	c.change(func() { delete(c.nodes, "n1") })
	wantRefusal(t, c.renew(NewNodeClient(config)), ErrTokenExpired)
	wantRefusal(t, c.renew(client), ErrUnknownNode)
	wantRefusal(t, c.renew(client), nil)

	c.change(func() { c.revoked = true })
	wantRefusal(t, c.renew(client), ErrRevoked)
	wantRefusal(t, c.renew(NewNodeClient(config)), ErrRevoked)
}

func TestEnrolmentRefusals(t *testing.T) {
	c := startCluster(t)
	wantRefusal(t, c.renew(NewNodeClient(c.nodeConfig(time.Time{}))), nil)
	for refusal, spoil := range map[error]func(*NodeConfig){
		ErrNameTaken:    func(*NodeConfig) {},
		ErrBadName:      func(n *NodeConfig) { n.Name = "N 1" },
		ErrBadToken:     func(n *NodeConfig) { n.Token = must(NewClusterSecret().NewToken(api.TrustPinned, time.Time{})) },
		ErrWrongCluster: func(n *NodeConfig) { n.ClusterID = "c0" },
		ErrForeign:      func(n *NodeConfig) { n.Membership = NewClusterSecret().Membership() },
	} {
		config := c.nodeConfig(time.Time{})
		spoil(&config)
		wantRefusal(t, c.renew(NewNodeClient(config)), refusal)
	}
}

func TestAProofCountsOnlyOnItsOwnConnection(t *testing.T) {
	c := startCluster(t)
	config := c.nodeConfig(time.Time{})
	client, member := NewNodeClient(config), memberCertificate(config.Membership.GossipKey)
	first, second := must(client.dial(t.Context(), c.leader.port.Address(), protoEnrol, member)), must(client.dial(t.Context(), c.leader.port.Address(), protoEnrol, member))
	defer first.Close()
	h := hello{Enrolment: &enrolment{
		Name: "n1", PublicKey: config.Key.Public().(ed25519.PublicKey), Credential: config.Token.credential,
		Proof: ed25519.Sign(config.Key, must(enrolmentChallenge(first, "n1"))),
	}}
	_, err := greet(t.Context(), second, h)
	wantError(t, err, "did not prove")
	_, err = greet(t.Context(), first, h)
	wantRefusal(t, err, nil)
}

func TestNodeCertificateIsRenewed(t *testing.T) {
	c := startCluster(t)
	config := c.nodeConfig(time.Time{})
	client := NewNodeClient(config)
	wantRefusal(t, c.renew(client), nil)
	first := client.certificate
	client.received = client.received.Add(-certificateRenew - time.Minute)
	if wantRefusal(t, c.renew(client), nil); client.certificate == first {
		t.Error("an old certificate was kept")
	}
	// As after a long suspend: only the server's clock says that it has expired.
	client.certificate.Certificate[0] = must(c.secret.issue(Peer{Role: RoleNode, Name: "n1"}, config.Key.Public(), time.Now().Add(-time.Hour), nil))
	if c.renew(client) == nil {
		t.Fatal("an expired certificate was accepted")
	}
	wantRefusal(t, c.renew(client), nil)
}

func TestFollowerRedirectsOrHolds(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	client, follower, leader := NewNodeClient(c.nodeConfig(time.Time{})), c.follower.port.Address(), c.leader.port.Address()
	wantRedirect := func(err error, want string) {
		t.Helper()
		if redirect, ok := errors.AsType[*Redirect](err); !ok || redirect.Leader != want {
			t.Fatalf("got %v; want a redirect to %s", err, want)
		}
	}
	_, err := client.OpenSession(t.Context(), follower, "")
	wantRedirect(err, leader)
	<-c.routed

	changed := make(chan struct{})
	c.change(func() { c.route.Changed = changed })
	go func() {
		<-c.routed
		c.change(func() { c.route = Route{Address: "127.0.0.1:1"} })
		close(changed)
	}()
	_, err = client.OpenSession(t.Context(), follower, leader)
	wantRedirect(err, "127.0.0.1:1")

	c.change(func() { c.route = Route{} })
	_, err = client.OpenSession(t.Context(), follower, "")
	wantRefusal(t, err, ErrNoLeader)
}

// streamLogs gives the reader's end of a stream, and a function that waits for the node's end to return.
func (c *cluster) streamLogs(ctx context.Context, write func(context.Context, io.Writer) error) (io.ReadCloser, func() error) {
	done := make(chan error, 1)
	go func() {
		done <- NewNodeClient(c.nodeConfig(time.Time{})).SendLogs(ctx, c.leader.port.Address(), 5, write)
	}()
	return <-c.logs, func() error { return <-done }
}

func TestLogStreamCarriesOutputAndHowItEnded(t *testing.T) {
	output := randomBytes(3*maxLogChunk + 1)
	for _, failure := range []error{nil, errors.New("no previous attempt")} {
		body, wait := startCluster(t).streamLogs(t.Context(), func(_ context.Context, w io.Writer) error {
			must(w.Write(nil))
			must(w.Write(output))
			return failure
		})
		got, err := io.ReadAll(body)
		if !bytes.Equal(got, output) || (err == nil) != (failure == nil) || err != nil && err.Error() != failure.Error() {
			t.Errorf("read %d bytes and %v; want %d and %v", len(got), err, len(output), failure)
		}
		wantRefusal(t, wait(), nil)
		body.Close()
	}
}

func follow(ctx context.Context, _ io.Writer) error {
	<-ctx.Done()
	return nil
}

func TestLogStreamEndsWithItsReader(t *testing.T) {
	body, wait := startCluster(t).streamLogs(t.Context(), follow)
	body.Close()
	_ = wait()
}

func TestLogStreamThatIsCutIsNotTakenForComplete(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	body, _ := startCluster(t).streamLogs(ctx, func(ctx context.Context, w io.Writer) error {
		cancel()
		return follow(ctx, w)
	})
	defer body.Close()
	if _, err := io.ReadAll(body); err == nil {
		t.Error("the stream seems to be complete")
	}
}

func BenchmarkLogStream(b *testing.B) {
	chunk := make([]byte, 32<<10)
	b.SetBytes(int64(len(chunk)))
	body, _ := startCluster(b).streamLogs(b.Context(), func(_ context.Context, w io.Writer) (err error) {
		for err == nil {
			_, err = w.Write(chunk)
		}
		return err
	})
	defer body.Close()
	into := make([]byte, len(chunk))
	for b.Loop() {
		must(io.ReadFull(body, into))
	}
}
