package gossip

import (
	"crypto/ed25519"
	"crypto/sha256"
	"strconv"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

func TestWhatAMemberKeepsOfOthersIsBounded(t *testing.T) {
	entries := map[string]struct{}{}
	for i := range maxMembers + 2 {
		putBounded(entries, strconv.Itoa(i), struct{}{})
	}
	if len(entries) != maxMembers {
		t.Errorf("it remembers %d members", len(entries))
	}

	public, key, _ := ed25519.GenerateKey(nil)
	envelope, err := SignFacts(key, 1, signedAt, &api.Facts{Address: "192.0.2.1"})
	if err != nil {
		t.Fatal(err)
	}
	r := &relay{held: map[string]heldFacts{}, heldBytes: maxHeldBytes - len(envelope) + 1}
	if err := r.hold(transport.NodeID(public), envelope); err == nil || len(r.held) > 0 {
		t.Errorf("facts past the limit give %v", err)
	}
}

func FuzzParseMeta(f *testing.F) {
	f.Add([]byte("\x82\xa1s\xa4s1_1\xa1d\xc4\x01x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := parseMeta(data); err == nil && len(m.Digest)%sha256.Size != 0 {
			t.Errorf("it accepts a digest of %d bytes", len(m.Digest))
		}
	})
}
