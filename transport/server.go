package transport

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ServerConfig identifies a server.
type ServerConfig struct {
	Secret *ClusterSecret
	// ID is the Raft id.
	ID, Name string
	// ClusterID gives the pinned cluster id, or "" until there is one.
	ClusterID func() string
	// Epoch, if set, gives the cluster's epoch.
	Epoch func() uint64
}

// Server speaks a server's protocols on a Port, under a certificate that it renews by itself.
type Server struct {
	config ServerConfig
	port   *Port
	hosts  []string
	roots  *x509.CertPool

	mu      sync.Mutex
	current *tls.Certificate
	issued  time.Time // without a monotonic reading, because expiry goes by the wall clock
}

// NewServer adds no protocol to the port: HTTP, Raft, ServePeers and ServeNodes do.
func NewServer(port *Port, config ServerConfig) *Server {
	s := &Server{config: config, port: port, roots: x509.NewCertPool()}
	s.roots.AddCert(config.Secret.ca)
	hostname, _ := os.Hostname()
	for _, host := range append([]string{ServerName, "localhost", "127.0.0.1", "::1", hostname}, port.hosts...) {
		host = strings.ToLower(host)
		if !slices.Contains(s.hosts, host) && (net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(host)) == 0) {
			s.hosts = append(s.hosts, host)
		}
	}
	return s
}

// HTTP gives the connections that speak HTTP, as *tls.Conn, for http.Server.Serve. A client need
// not have shown a certificate, and may have any role: the handler must ask PeerOf.
func (s *Server) HTTP() net.Listener {
	config := s.accept(tls.VerifyClientCertIfGiven)
	config.NextProtos = []string{"h2", "http/1.1"}
	q := s.port.newQueue()
	s.port.handle(protoHTTP, config, q.put)
	return q
}

// ClientTLS is for dialling the server with this id, or any server if it is empty, as this server.
func (s *Server) ClientTLS(id string) *tls.Config {
	return dialConfig(s.config.Secret.membership.Fingerprint, id, s.certificate)
}

func (s *Server) certificate() (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().Round(0)
	if s.current == nil || now.Sub(s.issued).Abs() > certificateRenew {
		secret, key := s.config.Secret, newKey()
		der, err := secret.issue(Peer{Role: RoleServer, Name: s.config.Name, ID: s.config.ID}, key.Public(), now.Add(certificateLife), s.hosts)
		if err != nil {
			return nil, err
		}
		s.current, s.issued = &tls.Certificate{Certificate: [][]byte{der, secret.ca.Raw}, PrivateKey: key}, now
	}
	return s.current, nil
}

func (s *Server) accept(auth tls.ClientAuthType) *tls.Config {
	return &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate() },
		ClientAuth:     auth, ClientCAs: s.roots,
	}
}

func (s *Server) acceptRole(role Role) *tls.Config {
	config := s.accept(tls.RequireAndVerifyClientCert)
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if peer, _ := PeerOf(&state); peer.Role != role {
			return fmt.Errorf("%s %q may not speak %s", peer.Role, peer.Name, state.NegotiatedProtocol)
		}
		return nil
	}
	return config
}

// handle adds a protocol that opens with a hello. serve owns the connection, and must reply.
func (s *Server) handle(proto string, config *tls.Config, serve func(*tls.Conn, Peer, *hello)) {
	s.port.handle(proto, config, func(conn *tls.Conn) {
		h, err := s.readHello(conn)
		if err != nil {
			reply(conn, answerFor(err))
			return
		}
		peer, _ := PeerOf(new(conn.ConnectionState()))
		serve(conn, peer, h)
	})
}

func (s *Server) readHello(conn *tls.Conn) (*hello, error) {
	if err := conn.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, err
	}
	h, err := readFrame[hello](conn, maxHello)
	if err != nil {
		return nil, err
	}
	if h.Version != ProtocolVersion {
		return nil, fmt.Errorf("%w: the caller speaks %d and server %s speaks %d", ErrVersion, h.Version, s.config.Name, ProtocolVersion)
	}
	return h, s.mayServe(h)
}

// mayServe refuses a caller of another cluster, or one that has seen this cluster restored since.
func (s *Server) mayServe(h *hello) error {
	if err := sameCluster(h.ClusterID, s.config.ClusterID()); err != nil || h.Epoch <= s.epoch() {
		return err
	}
	return s.wrongEpoch(h)
}

func (s *Server) wrongEpoch(h *hello) error {
	return fmt.Errorf("%w: the caller has seen epoch %d, and server %s is in %d", ErrWrongEpoch, h.Epoch, s.config.Name, s.epoch())
}

func (s *Server) epoch() uint64 {
	if s.config.Epoch == nil {
		return 0
	}
	return s.config.Epoch()
}
