package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// LeaderWait is how long a server holds a node's hello while it has no leader to offer.
	LeaderWait = 2 * time.Second

	enrolTimeout = 10 * time.Second
)

// NodeLeader is the leader of one term, as nodes meet it.
type NodeLeader interface {
	// Admit returns ErrRevoked, or ErrUnknownNode unless the peer's name is bound to its key.
	Admit(Peer) error
	// ServeSession blocks until the session is over.
	ServeSession(Peer, *LeaderSession) error
	// DeliverLogs takes over a log stream, and must close it.
	DeliverLogs(peer Peer, stream uint64, body io.ReadCloser)
}

// Route is one server's knowledge of who leads.
type Route struct {
	// Leader is set on the server that leads, once it is ready and knows the cluster id.
	Leader NodeLeader
	// Address is the leader's, on a follower that knows of one.
	Address string
	// Changed is closed when the route is out of date.
	Changed <-chan struct{}
}

// NodeHandlers connects nodes to the rest of a server.
type NodeHandlers struct {
	Route func() Route
	// Enrol binds the node's name to its key. It is called on the leader, for a node that Admit
	// does not know and whose token is genuine and unexpired. ErrNameTaken, ErrTokenRevoked and
	// ErrRevoked reach the node as such. After any other error the node tries again.
	Enrol func(ctx context.Context, node Peer, token TokenClaims) error
}

// enrolment asks for a node certificate, for the first time or again.
type enrolment struct {
	Name      string `msgpack:"n"`
	PublicKey []byte `msgpack:"k"`
	// Proof is the node's signature of enrolmentChallenge.
	Proof []byte `msgpack:"p"`
	// Credential is the token's. It is looked at only if the node is unknown.
	Credential []byte `msgpack:"t"`
}

// enrolmentChallenge is unique to the connection, so a proof cannot be replayed or relayed.
func enrolmentChallenge(conn *tls.Conn, name string) ([]byte, error) {
	const domain = "berth.dev/enrolment/v1"
	state := conn.ConnectionState()
	material, err := state.ExportKeyingMaterial("EXPORTER-"+domain, []byte(name), keySize)
	return append([]byte(domain+"\x00"), material...), err
}

// CheckNodeName returns ErrBadName, with the cause, unless name could be a Node's.
func CheckNodeName(name string) error {
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return fmt.Errorf("%w: %.64q: %s", ErrBadName, name, strings.Join(problems, "; "))
	}
	return nil
}

// ServeNodes adds enrolment, sessions and log streams to the port.
func (s *Server) ServeNodes(handlers NodeHandlers) {
	n := nodeServer{s, handlers}
	members := s.accept(tls.RequireAnyClientCert)
	members.VerifyConnection = verifyMember(memberCertificate(s.config.Secret.membership.GossipKey))
	s.handle(protoEnrol, members, n.serveEnrolment)
	s.handle(protoSession, s.acceptRole(RoleNode), n.serveSession)
	s.handle(protoLogs, s.acceptRole(RoleNode), n.serveLogs)
}

type nodeServer struct {
	server   *Server
	handlers NodeHandlers
}

// leader returns this server's leader, or a Redirect. During an election it holds the node, which
// so learns the result at once and without asking again and again.
func (n nodeServer) leader(h *hello) (NodeLeader, error) {
	expired := time.After(LeaderWait)
	for last := false; ; {
		route := n.handlers.Route()
		switch {
		case route.Leader != nil:
			// The cluster may have got its id while the node waited.
			return route.Leader, n.server.mayServe(h)
		case route.Address != "" && route.Address != n.server.port.Address() && (last || route.Address != h.Unreachable):
			return nil, &Redirect{Leader: route.Address}
		case last:
			return nil, ErrNoLeader
		}
		select {
		case <-route.Changed:
		case <-expired:
			last = true
		}
	}
}

// answerFor tells the epoch with a refusal too, since a restored cluster may only have forgotten the node.
func (n nodeServer) answerFor(err error) *answer {
	a := answerFor(err)
	if !errors.Is(err, ErrWrongCluster) {
		a.Epoch = n.server.epoch()
	}
	return a
}

// admit replies to a node's hello, and returns the leader if the connection goes on.
func (n nodeServer) admit(conn *tls.Conn, peer Peer, h *hello) NodeLeader {
	leader, err := n.leader(h)
	if err == nil {
		err = leader.Admit(peer)
	}
	if !reply(conn, n.answerFor(err)) {
		return nil
	}
	return leader
}

func (n nodeServer) serveSession(conn *tls.Conn, peer Peer, h *hello) {
	if leader := n.admit(conn, peer, h); leader != nil {
		defer hangUp(conn)
		err := leader.ServeSession(peer, NewChannel[NodeMessage, LeaderMessage](conn))
		n.server.port.log.Debug("a session ended", "node", peer.Name, "cause", err)
	}
}

func (n nodeServer) serveLogs(conn *tls.Conn, peer Peer, h *hello) {
	if leader := n.admit(conn, peer, h); leader != nil {
		leader.DeliverLogs(peer, h.Stream, &logReader{conn: conn})
	}
}

func (n nodeServer) serveEnrolment(conn *tls.Conn, _ Peer, h *hello) {
	defer hangUp(conn)
	certificate, err := n.enrol(conn, h)
	a := n.answerFor(err)
	if err == nil {
		a.Certificate, a.ClusterID = certificate, n.server.config.ClusterID()
	}
	reply(conn, a)
}

func (n nodeServer) enrol(conn *tls.Conn, h *hello) (certificate []byte, err error) {
	e := h.Enrolment
	if e == nil || len(e.PublicKey) != ed25519.PublicKeySize {
		return nil, errors.New("an enrolment needs an Ed25519 key")
	}
	if err := CheckNodeName(e.Name); err != nil {
		return nil, err
	}
	if challenge, err := enrolmentChallenge(conn, e.Name); err != nil || !ed25519.Verify(e.PublicKey, challenge, e.Proof) {
		return nil, errors.New("the node did not prove that it holds its key")
	}
	leader, err := n.leader(h)
	if err != nil {
		return nil, err
	}
	node := Peer{Role: RoleNode, Name: e.Name, ID: NodeID(e.PublicKey), PublicKey: e.PublicKey}
	if err = leader.Admit(node); errors.Is(err, ErrUnknownNode) {
		err = n.bind(node, e.Credential)
	}
	if err != nil {
		return nil, err
	}
	return n.server.config.Secret.issue(node, node.PublicKey, time.Now().Add(certificateLife), nil)
}

func (n nodeServer) bind(node Peer, credential []byte) error {
	claims, err := n.server.config.Secret.checkCredential(credential, time.Now())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(n.server.port.ctx, enrolTimeout)
	defer cancel()
	return n.handlers.Enrol(ctx, node, claims)
}
