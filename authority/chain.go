// Package authority owns the rules by which a namespace's catalog changes: the chain of
// links and its audit, the phases of a Commit, and the order that `after` imposes.
//
// It is pure. The fsm package stores what it computes.
package authority

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// KeptLinks is how many links of a chain are kept. Older ones are folded into its baseline.
const KeptLinks = 1000

// Digest identifies a catalog. It is the sum, modulo 2^256, of a hash for each
// workload, so a change costs nothing for the workloads that it leaves alone.
type Digest [sha256.Size]byte

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// swap takes one workload's old spec out of the digest and puts its new one in. Either may be nil.
func (d Digest) swap(workload string, before, after []byte) Digest {
	out, in := entryHash(workload, before), entryHash(workload, after)
	var borrow, carry uint64
	for at := len(d) - 8; at >= 0; at -= 8 {
		word := binary.BigEndian.Uint64(d[at:])
		word, borrow = bits.Sub64(word, binary.BigEndian.Uint64(out[at:]), borrow)
		word, carry = bits.Add64(word, binary.BigEndian.Uint64(in[at:]), carry)
		binary.BigEndian.PutUint64(d[at:], word)
	}
	return d
}

func entryHash(workload string, spec []byte) (sum Digest) {
	if spec != nil {
		h := sha256.New()
		h.Write([]byte("berth catalog entry\x00" + workload + "\x00"))
		h.Write(spec)
		h.Sum(sum[:0])
	}
	return sum
}

// Head is a catalog's place in its chain. The zero value is the empty catalog.
type Head struct {
	Version uint64 `msgpack:"version"`
	Digest  Digest `msgpack:"digest"`
	// Sequence is the Raft index of the append that made this version.
	Sequence uint64 `msgpack:"sequence"`
}

// Edit replaces one workload's spec, in JSON. Before is nil for a creation, and After for a deletion.
type Edit struct {
	Workload      string
	Before, After []byte
}

// Action says what the edit does.
func (e Edit) Action() api.Action {
	switch {
	case e.Before == nil:
		return api.ActionCreate
	case e.After == nil:
		return api.ActionDelete
	}
	return api.ActionUpdate
}

// Change is an Edit as a link keeps it. What it replaced is found by replaying the chain.
type Change struct {
	Workload string     `msgpack:"workload"`
	Action   api.Action `msgpack:"action"`
	Spec     []byte     `msgpack:"spec"`
}

// Origin says on whose authority a link was appended.
type Origin struct {
	Leader api.LeaderProof `msgpack:"leader"`
	User   string          `msgpack:"user"`
	// Time is in Unix nanoseconds.
	Time int64 `msgpack:"time"`
	// Commit is empty for a direct write.
	Commit string `msgpack:"commit"`
}

// Link is one change to a catalog.
type Link struct {
	Parent  Head     `msgpack:"parent"`
	Head    Head     `msgpack:"head"`
	Changes []Change `msgpack:"changes"`
	Origin  Origin   `msgpack:"origin"`
}

// Extend returns the link that follows h, appended at this Raft index.
func (h Head) Extend(edits []Edit, sequence uint64, origin Origin) *Link {
	link := &Link{Parent: h, Head: Head{h.Version + 1, h.Digest, sequence}, Changes: make([]Change, len(edits)), Origin: origin}
	for i, edit := range edits {
		link.Head.Digest = link.Head.Digest.swap(edit.Workload, edit.Before, edit.After)
		link.Changes[i] = Change{edit.Workload, edit.Action(), edit.After}
	}
	return link
}

// Summary is the link as history shows it.
func (l *Link) Summary() api.Link {
	changes := make([]api.Change, len(l.Changes))
	for i, change := range l.Changes {
		changes[i] = api.Change{Workload: change.Workload, Action: change.Action}
	}
	return api.Link{
		Version: l.Head.Version, ParentVersion: l.Parent.Version,
		Digest: l.Head.Digest.String(), ParentDigest: l.Parent.Digest.String(),
		Changes: changes, Sequence: l.Head.Sequence, Leader: l.Origin.Leader,
		User: l.Origin.User, Time: metav1.NewTime(time.Unix(0, l.Origin.Time)), Commit: l.Origin.Commit,
	}
}
