package gossip

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"berth.dev/berth/transport"
)

// maxMembers bounds the live members, and also the failed ones that are remembered.
const maxMembers = 1 << 16

// meta is what a member says of itself in gossip, in at most 512 bytes.
type meta struct {
	ServerID string `msgpack:"s,omitempty"`
	NodeID   string `msgpack:"i,omitempty"`
	// Digest is the SHA-256 of the node's latest envelope.
	Digest []byte `msgpack:"d,omitempty"`
	// Started, in Unix nanoseconds, tells a restarted member from the one that gossip has yet to miss.
	Started int64 `msgpack:"t"`
	// Leaving announces a clean exit, which memberlist reports just as it does a crash.
	Leaving bool `msgpack:"l,omitempty"`
}

func parseMeta(data []byte) (*meta, error) {
	m, err := transport.Decode[meta](data)
	if err == nil && len(m.Digest) != 0 && len(m.Digest) != sha256.Size {
		return nil, errors.New("bad digest")
	}
	return m, err
}

// member is one run of one process. Its name is a boot id, so a member that restarts, at any
// address, never conflicts with its former self or has to wait for that to be declared dead.
type member struct {
	meta
	boot, address string
}

// Member is a live server.
type Member struct {
	ServerID, Address string
}

// table is our own copy of the member list, because memberlist rewrites its entries in place.
type table struct {
	live      map[string]*member // by boot id
	servers   map[string]*member // those of them that are servers
	nodes     map[string][]*member
	addresses map[string]int
	// failed has the node ids whose last member vanished without a word.
	failed map[string]struct{}
	// lost has when each address was last a live member's.
	lost map[string]time.Time
}

func newTable() table {
	return table{
		live: map[string]*member{}, servers: map[string]*member{}, nodes: map[string][]*member{},
		addresses: map[string]int{}, failed: map[string]struct{}{}, lost: map[string]time.Time{},
	}
}

func (t *table) add(m *member) {
	t.live[m.boot] = m
	t.addresses[m.address]++
	delete(t.lost, m.address)
	if m.ServerID != "" {
		t.servers[m.boot] = m
	}
	if m.NodeID != "" {
		t.nodes[m.NodeID] = append(t.nodes[m.NodeID], m)
		delete(t.failed, m.NodeID)
	}
}

// remove returns the member that had this boot id, or nil.
func (t *table) remove(boot string, crashed bool, now time.Time) *member {
	m := t.live[boot]
	if m == nil {
		return nil
	}
	delete(t.live, boot)
	delete(t.servers, boot)
	if t.addresses[m.address]--; t.addresses[m.address] == 0 {
		delete(t.addresses, m.address)
		putBounded(t.lost, m.address, now)
	}
	if m.NodeID == "" {
		return m
	}
	t.nodes[m.NodeID] = slices.DeleteFunc(t.nodes[m.NodeID], func(other *member) bool { return other == m })
	if len(t.nodes[m.NodeID]) == 0 {
		delete(t.nodes, m.NodeID)
		if crashed {
			putBounded(t.failed, m.NodeID, struct{}{})
		}
	}
	return m
}

func putBounded[V any](entries map[string]V, key string, value V) {
	for other := range entries {
		if len(entries) < maxMembers {
			break
		}
		delete(entries, other)
	}
	entries[key] = value
}

func (t *table) hasFailed(nodeID string) bool {
	_, failed := t.failed[nodeID]
	return failed
}

func newestFirst(a, b *member) int { return cmp.Compare(b.Started, a.Started) }

// node gives the latest run of a node, or nil.
func (t *table) node(id string) *member {
	if len(t.nodes[id]) == 0 {
		return nil
	}
	return slices.MinFunc(t.nodes[id], newestFirst)
}

// liveServers has the latest run of each server, in order of id.
func (t *table) liveServers() []Member {
	runs := slices.SortedFunc(maps.Values(t.servers), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.ServerID, b.ServerID), newestFirst(a, b))
	})
	var servers []Member
	for _, m := range slices.CompactFunc(runs, func(a, b *member) bool { return a.ServerID == b.ServerID }) {
		// A wiped server has a new id at its old address, and gossip takes some seconds to miss the old one.
		if !t.replaced(m) {
			servers = append(servers, Member{ServerID: m.ServerID, Address: m.address})
		}
	}
	return servers
}

func (t *table) replaced(m *member) bool {
	if t.addresses[m.address] == 1 {
		return false
	}
	for _, other := range t.servers {
		if other.address == m.address && other.Started > m.Started {
			return true
		}
	}
	return false
}
