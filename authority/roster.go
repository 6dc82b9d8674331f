package authority

import (
	"cmp"
	"fmt"
	"slices"
)

// MinProtocol is the lowest version of the node protocol that can take part in a Commit.
const MinProtocol = 1

// Member is one run of one node's agent.
type Member struct {
	Node string `msgpack:"node"`
	Boot string `msgpack:"boot"`
}

// Roster is the nodes that take part in a Commit, in order of name. It is frozen when the Commit is planned.
type Roster []Member

// Find returns the member with this name.
func (r Roster) Find(node string) (Member, bool) {
	i, found := slices.BinarySearchFunc(r, node, func(m Member, node string) int { return cmp.Compare(m.Node, node) })
	if !found {
		return Member{}, false
	}
	return r[i], true
}

// Receipt is a member's word that it can do its part.
type Receipt struct {
	Member   `msgpack:",inline"`
	Protocol int `msgpack:"protocol"`
}

// Check returns an error unless each member has a receipt, from the same boot and with a protocol that will do.
func (r Roster) Check(receipts []Receipt) error {
	protocols := make(map[Member]int, len(receipts))
	for _, receipt := range receipts {
		protocols[receipt.Member] = receipt.Protocol
	}
	for _, member := range r {
		switch protocol, found := protocols[member]; {
		case !found:
			return fmt.Errorf("node %s has given no receipt from the boot that the roster names", member.Node)
		case protocol < MinProtocol:
			return fmt.Errorf("node %s speaks protocol %d, and a commit needs %d; upgrade its agent", member.Node, protocol, MinProtocol)
		}
	}
	return nil
}
