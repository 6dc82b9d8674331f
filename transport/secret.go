package transport

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
)

const (
	keySize     = 32
	sealVersion = 1
)

// ClusterSecret is what servers share. Every other key derives from it.
type ClusterSecret struct {
	seed       []byte
	caKey      *ecdsa.PrivateKey
	ca         *x509.Certificate
	sealer     cipher.AEAD
	tokenKey   []byte
	membership Membership
}

// Membership is what every member knows: how to recognise the servers, and how to gossip.
type Membership struct {
	// Fingerprint is the SHA-256 of the CA's public key.
	Fingerprint [sha256.Size]byte
	GossipKey   GossipKey
}

// GossipKey encrypts gossip, and shows that its holder was given a token.
type GossipKey [keySize]byte

// Format keeps the key out of logs.
func (GossipKey) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[gossip key]") }

// NewClusterSecret makes the secret of a new cluster.
func NewClusterSecret() *ClusterSecret { return secretFrom(randomBytes(keySize)) }

// ParseClusterSecret reads what Text wrote. Space around it is ignored.
func ParseClusterSecret(text string) (*ClusterSecret, error) {
	seed, err := secretForm.decode(text)
	if err != nil {
		return nil, err
	}
	return secretFrom(seed), nil
}

// ReadClusterSecret reads a secret file.
func ReadClusterSecret(path string) (*ClusterSecret, error) {
	return readCredential(path, ParseClusterSecret)
}

func secretFrom(seed []byte) *ClusterSecret {
	s := &ClusterSecret{seed: seed, tokenKey: derive(seed, "token")}
	// About one scalar in 2^32 is outside the curve's order.
	for try := 0; s.caKey == nil; try++ {
		s.caKey, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), derive(seed, fmt.Sprint("ca ", try)))
	}
	s.ca = newCA(s.caKey)
	s.sealer = must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derive(seed, "seal")))))
	s.membership = Membership{Fingerprint: fingerprint(s.ca), GossipKey: GossipKey(derive(seed, "gossip"))}
	return s
}

// Text is the secret as its file holds it, without a newline.
func (s *ClusterSecret) Text() string { return secretForm.encode(s.seed) }

// Format keeps the secret out of logs.
func (*ClusterSecret) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[cluster secret]") }

// Membership is the part of the secret that tokens carry.
func (s *ClusterSecret) Membership() Membership { return s.membership }

// Seal encrypts plain so that Open gives it back only for the same context.
func (s *ClusterSecret) Seal(plain []byte, context string) []byte {
	return s.sealer.Seal([]byte{sealVersion}, nil, plain, []byte(context))
}

// Open reverses Seal.
func (s *ClusterSecret) Open(sealed []byte, context string) ([]byte, error) {
	if len(sealed) == 0 {
		return nil, errors.New("the sealed data is empty")
	}
	if sealed[0] != sealVersion {
		return nil, fmt.Errorf("the sealed data has format %d, and this release reads only %d", sealed[0], sealVersion)
	}
	plain, err := s.sealer.Open(nil, nil, sealed[1:], []byte(context))
	if err != nil {
		return nil, errors.New("the sealed data is damaged, or was sealed with another cluster secret")
	}
	return plain, nil
}

func derive(seed []byte, purpose string) []byte {
	return must(hkdf.Key(sha256.New, seed, nil, "berth.dev/v1 "+purpose, keySize))
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // documented never to fail
	return b
}

// must is for calls that fail only on arguments which this package fixes.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
