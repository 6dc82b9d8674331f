package transport

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"time"
)

// ServerName is in every server's certificate, so that clients need not know its address in advance.
const ServerName = "berth"

// A server's or node's certificate is replaced after a third of its life, which leaves two months for clocks to differ.
const (
	certificateLife  = 90 * 24 * time.Hour
	certificateRenew = certificateLife / 3
)

// Every certificate is valid from 1970, so that a clock that runs behind refuses none.
var (
	validFrom  = time.Unix(0, 0)
	validUntil = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

// Role is the kind of party that a certificate stands for.
type Role string

// The roles.
const (
	RoleServer Role = "server"
	RoleNode   Role = "node"
	RoleUser   Role = "user"
)

// Access is what a user may do.
type Access string

// The levels of access.
const (
	AccessViewer   Access = "viewer"
	AccessOperator Access = "operator"
	AccessAdmin    Access = "admin"
)

// Peer is what a verified certificate says of its holder.
type Peer struct {
	Role Role
	Name string
	// ID is a server's Raft id or a node's id.
	ID string
	// PublicKey is a node's.
	PublicKey ed25519.PublicKey
	// Access is a user's. It holds in Namespace only, or everywhere if that is empty.
	Access    Access
	Namespace string
}

// NodeID derives a node's id from its key.
func NodeID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:16])
}

// PeerOf identifies the client of an accepted connection. It reports false for one that showed no certificate.
func PeerOf(state *tls.ConnectionState) (Peer, bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return Peer{}, false
	}
	return peerIn(state.VerifiedChains[0][0]), true
}

func peerIn(cert *x509.Certificate) Peer {
	first := func(values []string) string {
		if len(values) == 0 {
			return ""
		}
		return values[0]
	}
	s := cert.Subject
	key, _ := cert.PublicKey.(ed25519.PublicKey)
	return Peer{
		Role: Role(first(s.Organization)), Name: s.CommonName, ID: s.SerialNumber, PublicKey: key,
		Access: Access(first(s.OrganizationalUnit)), Namespace: first(s.Locality),
	}
}

func (p Peer) subject() pkix.Name {
	name := pkix.Name{Organization: []string{string(p.Role)}, CommonName: p.Name, SerialNumber: p.ID}
	if p.Access != "" {
		name.OrganizationalUnit = []string{string(p.Access)}
	}
	if p.Namespace != "" {
		name.Locality = []string{p.Namespace}
	}
	return name
}

// newCA gives the same bytes on every server: without a source of randomness, ECDSA follows RFC 6979.
// The curve is P-256 because not every HTTP client knows Ed25519.
func newCA(key *ecdsa.PrivateKey) *x509.Certificate {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "berth cluster CA"},
		NotBefore: validFrom, NotAfter: validUntil,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	return must(x509.ParseCertificate(must(x509.CreateCertificate(nil, template, template, key.Public(), key))))
}

func fingerprint(ca *x509.Certificate) [sha256.Size]byte {
	return sha256.Sum256(ca.RawSubjectPublicKeyInfo)
}

// CAPEM is the certificate that clients check servers against.
func (s *ClusterSecret) CAPEM() []byte { return encodePEM("CERTIFICATE", s.ca.Raw) }

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// IssueUser makes a user's certificate and key, in PEM. An empty namespace means all of them.
func (s *ClusterSecret) IssueUser(name string, access Access, namespace string, expires time.Time) (cert, key []byte, err error) {
	if name == "" {
		return nil, nil, errors.New("a user needs a name")
	}
	if access != AccessViewer && access != AccessOperator && access != AccessAdmin {
		return nil, nil, fmt.Errorf("a user's role must be viewer, operator or admin, not %q", access)
	}
	private := newKey()
	der, err := s.issue(Peer{Role: RoleUser, Name: name, Access: access, Namespace: namespace}, private.Public(), expires, nil)
	if err != nil {
		return nil, nil, err
	}
	return encodePEM("CERTIFICATE", der), encodePEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private))), nil
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func (s *ClusterSecret) issue(peer Peer, key crypto.PublicKey, expires time.Time, hosts []string) ([]byte, error) {
	template := &x509.Certificate{
		Subject: peer.subject(), NotBefore: validFrom, NotAfter: expires, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if peer.Role == RoleServer {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return x509.CreateCertificate(rand.Reader, template, s.ca, key, s.caKey)
}

// dialConfig accepts only a server under the CA with this fingerprint, and with this id unless it is empty.
func dialConfig(ca [sha256.Size]byte, id string, certificate func() (*tls.Certificate, error)) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: ServerName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() },
		// A token holds the CA's fingerprint and not its certificate, so the standard check cannot run.
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { return verifyServer(state.PeerCertificates, ca, id) },
	}
}

func verifyServer(chain []*x509.Certificate, ca [sha256.Size]byte, id string) error {
	if len(chain) != 2 || fingerprint(chain[1]) != ca {
		return ErrForeign
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: ServerName}); err != nil {
		return err
	}
	switch peer := peerIn(chain[0]); {
	case peer.Role != RoleServer:
		return fmt.Errorf("it is a %s, not a server", peer.Role)
	case id != "" && peer.ID != id:
		return fmt.Errorf("%w: it is %s (%s), not %s", ErrWrongServer, peer.Name, peer.ID, id)
	}
	return nil
}

// memberCertificate is the TLS identity that all holders of a gossip key share. A joiner has no other.
func memberCertificate(gossipKey GossipKey) *tls.Certificate {
	key := ed25519.NewKeyFromSeed(derive(gossipKey[:], "member"))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "berth member"}, NotBefore: validFrom, NotAfter: validUntil}
	der := must(x509.CreateCertificate(nil, template, template, key.Public(), key))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// verifyMember accepts a peer that proved to hold the key of this member certificate.
func verifyMember(member *tls.Certificate) func(tls.ConnectionState) error {
	key := member.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
	return func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 || !key.Equal(state.PeerCertificates[0].PublicKey) {
			return ErrForeign
		}
		return nil
	}
}
