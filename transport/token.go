package transport

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"berth.dev/berth/api"
)

// A credential is an id, a tier, an expiry in Unix seconds (0 for none), and their HMAC.
const (
	tokenIDSize    = 8
	claimsSize     = tokenIDSize + 1 + 8
	credentialSize = claimsSize + sha256.Size
)

// tokenTiers gives each tier its byte in a token. Only append to it.
var tokenTiers = []api.Trust{api.TrustDiscovered, api.TrustPaired, api.TrustPinned}

// Token lets a node enter gossip and enrol.
type Token struct {
	Membership Membership
	credential []byte
}

// TokenClaims is what a server finds in a genuine token.
type TokenClaims struct {
	ID    string
	Trust api.Trust
}

// NewToken makes a token for nodes of this tier. With a zero time it never expires.
func (s *ClusterSecret) NewToken(trust api.Trust, expires time.Time) (*Token, error) {
	tier := slices.Index(tokenTiers, trust)
	if tier < 0 {
		return nil, fmt.Errorf("trust must be discovered, paired or pinned, not %q", trust)
	}
	var seconds int64
	if !expires.IsZero() {
		seconds = max(1, expires.Add(time.Second-1).Unix())
	}
	claims := binary.BigEndian.AppendUint64(append(randomBytes(tokenIDSize), byte(tier)), uint64(seconds))
	return &Token{Membership: s.membership, credential: slices.Concat(claims, s.tokenMAC(claims))}, nil
}

// ParseToken reads what Text wrote. Space around it is ignored.
func ParseToken(text string) (*Token, error) {
	payload, err := tokenForm.decode(text)
	if err != nil {
		return nil, err
	}
	return &Token{
		Membership: Membership{Fingerprint: [keySize]byte(payload), GossipKey: GossipKey(payload[keySize:])},
		credential: payload[2*keySize:],
	}, nil
}

// ReadToken reads a token file.
func ReadToken(path string) (*Token, error) { return readCredential(path, ParseToken) }

// Text is the token as its file holds it, without a newline.
func (t *Token) Text() string {
	return tokenForm.encode(slices.Concat(t.Membership.Fingerprint[:], t.Membership.GossipKey[:], t.credential))
}

// ID is what revokes the token. It is not secret.
func (t *Token) ID() string { return hex.EncodeToString(t.credential[:tokenIDSize]) }

// Format keeps the token out of logs.
func (t *Token) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "[token %s]", t.ID()) }

func (s *ClusterSecret) tokenMAC(claims []byte) []byte {
	mac := hmac.New(sha256.New, s.tokenKey)
	mac.Write(claims)
	return mac.Sum(nil)
}

func (s *ClusterSecret) checkCredential(credential []byte, now time.Time) (TokenClaims, error) {
	if len(credential) != credentialSize || !hmac.Equal(credential[claimsSize:], s.tokenMAC(credential[:claimsSize])) {
		return TokenClaims{}, ErrBadToken
	}
	tier := int(credential[tokenIDSize])
	if tier >= len(tokenTiers) {
		return TokenClaims{}, ErrBadToken
	}
	if seconds := int64(binary.BigEndian.Uint64(credential[tokenIDSize+1:])); seconds != 0 && now.Unix() >= seconds {
		return TokenClaims{}, fmt.Errorf("%w (at %s)", ErrTokenExpired, time.Unix(seconds, 0).UTC().Format(time.RFC3339))
	}
	return TokenClaims{ID: hex.EncodeToString(credential[:tokenIDSize]), Trust: tokenTiers[tier]}, nil
}
