package gossip

import (
	"crypto/ed25519"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

const (
	// FactsTTL is how long signed facts count.
	FactsTTL = 600 * time.Second
	// MaxEnvelope bounds signed facts, in bytes.
	MaxEnvelope = 1 << 20

	envelopeVersion = 1
	factsDomain     = "berth.dev/facts/v1\x00"
)

// Why an envelope is refused, in the order of the checks.
var (
	ErrSize      = errors.New("the facts have a size outside the limits")
	ErrSignature = errors.New("the facts do not carry the node's signature")
	ErrIdentity  = errors.New("the facts are another node's")
	ErrSequence  = errors.New("the facts are older than some already seen")
)

// An envelope is this header in big-endian form, the facts in JSON, and a signature of factsDomain and both.
type header struct {
	Version    uint8
	Key        [ed25519.PublicKeySize]byte
	Sequence   uint64
	SignedAt   int64 // Unix nanoseconds
	TTLSeconds uint32
}

var headerSize = binary.Size(header{})

// SignedFacts is the content of a verified envelope.
type SignedFacts struct {
	Sequence uint64
	SignedAt time.Time
	TTL      time.Duration
	// JSON is an api.Facts, exactly as signed. It shares the envelope's memory.
	JSON []byte
}

// SignFacts makes an envelope.
func SignFacts(key ed25519.PrivateKey, sequence uint64, now time.Time, facts *api.Facts) ([]byte, error) {
	text, err := json.Marshal(facts)
	if err != nil {
		return nil, err
	}
	return seal(key, header{
		Version: envelopeVersion, Key: [ed25519.PublicKeySize]byte(key.Public().(ed25519.PublicKey)),
		Sequence: sequence, SignedAt: now.UnixNano(), TTLSeconds: uint32(FactsTTL / time.Second),
	}, text)
}

func seal(key ed25519.PrivateKey, h header, text []byte) ([]byte, error) {
	if size := headerSize + len(text) + ed25519.SignatureSize; size > MaxEnvelope {
		return nil, fmt.Errorf("%w: %d bytes, of at most %d", ErrSize, size, MaxEnvelope)
	}
	signed, err := binary.Append([]byte(factsDomain), binary.BigEndian, h)
	if err != nil {
		return nil, err
	}
	signed = append(signed, text...)
	return append(signed[len(factsDomain):], ed25519.Sign(key, signed)...), nil
}

func readHeader(envelope []byte) (h header, err error) {
	if len(envelope) < headerSize+ed25519.SignatureSize || len(envelope) > MaxEnvelope {
		return h, ErrSize
	}
	if envelope[0] != envelopeVersion {
		return h, fmt.Errorf("the facts have format %d, and this release reads only %d", envelope[0], envelopeVersion)
	}
	_, err = binary.Decode(envelope, binary.BigEndian, &h)
	return h, err
}

// VerifyFacts checks an envelope's size, signature, identity and sequence. Stale checks its age.
func VerifyFacts(envelope []byte, key ed25519.PublicKey, minSequence uint64) (*SignedFacts, error) {
	h, err := readHeader(envelope)
	if err != nil {
		return nil, err
	}
	end := len(envelope) - ed25519.SignatureSize
	switch {
	case len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, slices.Concat([]byte(factsDomain), envelope[:end]), envelope[end:]):
		return nil, ErrSignature
	case !key.Equal(ed25519.PublicKey(h.Key[:])):
		return nil, ErrIdentity
	case h.Sequence < minSequence:
		return nil, ErrSequence
	}
	return &SignedFacts{
		Sequence: h.Sequence, SignedAt: time.Unix(0, h.SignedAt),
		TTL: min(time.Duration(h.TTLSeconds)*time.Second, FactsTTL), JSON: envelope[headerSize:end:end],
	}, nil
}

// verifyRelayed is for a member that knows only the node's id, which the key in the envelope must give.
func verifyRelayed(envelope []byte, nodeID string) (*SignedFacts, error) {
	h, err := readHeader(envelope)
	if err != nil {
		return nil, err
	}
	if transport.NodeID(h.Key[:]) != nodeID {
		return nil, ErrIdentity
	}
	return VerifyFacts(envelope, h.Key[:], 0)
}

// Stale reports whether the facts were signed a TTL or more from now, either way. It is for envelopes heard
// second-hand. One from the node's own session lives a TTL from its receipt, whatever the clocks say.
func (f *SignedFacts) Stale(now time.Time) bool { return now.Sub(f.SignedAt).Abs() >= f.TTL }
