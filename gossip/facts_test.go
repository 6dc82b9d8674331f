package gossip

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

func testKey(n byte) (ed25519.PrivateKey, ed25519.PublicKey) {
	key := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{n}, ed25519.SeedSize))
	return key, key.Public().(ed25519.PublicKey)
}

var signedAt = time.Unix(1_800_000_000, 0)

func sign(t testing.TB, key ed25519.PrivateKey, sequence uint64) []byte {
	t.Helper()
	envelope, err := SignFacts(key, sequence, signedAt, &api.Facts{Address: "a"})
	if err != nil {
		t.Fatal(err)
	}
	return envelope
}

// firstEnvelope is in the format of the first release.
const firstEnvelope = "018a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c000000000000000718fae27693b40000000002587b2261646472657373223a2261222c22696e76656e746f7279223a7b7d7d0235af5c66b1344ae9cb933a8dbc46575bf34c75100e5350fe80d95658557479322d572339a491d56776ec44c21deca93526e284db956c089abe201c34346200"

func TestEnvelopeOfTheFirstReleaseVerifies(t *testing.T) {
	_, public := testKey(1)
	envelope, _ := hex.DecodeString(firstEnvelope)
	f, err := VerifyFacts(envelope, public, 7)
	if err != nil {
		t.Fatal(err)
	}
	if f.Sequence != 7 || !f.SignedAt.Equal(signedAt) || f.TTL != FactsTTL || string(f.JSON) != `{"address":"a","inventory":{}}` {
		t.Errorf("it holds %+v", f)
	}
	for age, stale := range map[time.Duration]bool{0: false, FactsTTL - 1: false, FactsTTL: true, -time.Minute: false, -FactsTTL: true} {
		if f.Stale(signedAt.Add(age)) != stale {
			t.Errorf("at the age of %s, stale should be %v", age, stale)
		}
	}
}

func TestBadEnvelopesAreRefusedInOrder(t *testing.T) {
	key, public := testKey(1)
	otherKey, otherPublic := testKey(2)
	asOther, _ := seal(key, header{Version: envelopeVersion, Key: [32]byte(otherPublic)}, nil)
	good := sign(t, key, 7)
	end := len(good) - ed25519.SignatureSize
	for name, row := range map[string]struct {
		envelope []byte
		want     error
	}{
		"empty":              {nil, ErrSize},
		"huge":               {append(bytes.Clone(good), make([]byte, MaxEnvelope)...), ErrSize},
		"another's, and old": {sign(t, otherKey, 1), ErrSignature},
		"without the domain": {append(good[:end:end], ed25519.Sign(key, good[:end])...), ErrSignature},
		"in another's name":  {asOther, ErrIdentity},
		"old":                {sign(t, key, 6), ErrSequence},
	} {
		if _, err := VerifyFacts(row.envelope, public, 7); !errors.Is(err, row.want) {
			t.Errorf("%s: got %v, want %v", name, err, row.want)
		}
	}
	for i := range good {
		changed := bytes.Clone(good)
		changed[i]++
		if _, err := VerifyFacts(changed, public, 0); err == nil || i == 0 && !strings.Contains(err.Error(), "format 2") {
			t.Errorf("with byte %d changed: %v", i, err)
		}
	}
	if _, err := SignFacts(key, 1, signedAt, &api.Facts{Address: strings.Repeat("x", MaxEnvelope)}); !errors.Is(err, ErrSize) {
		t.Errorf("signing too much gives %v", err)
	}
}

func FuzzVerifyFacts(f *testing.F) {
	key, public := testKey(1)
	good := sign(f, key, 7)
	f.Add(good)
	f.Add(good[:60])
	f.Fuzz(func(t *testing.T, envelope []byte) {
		if _, err := verifyRelayed(envelope, transport.NodeID(public)); (err == nil) != bytes.Equal(envelope, good) {
			t.Errorf("verifying gives %v", err)
		}
	})
}
