// Package gossip owns membership and signed facts: who is in the cluster, where the servers are,
// which nodes were seen to fail, and what each node says of itself.
//
// Any holder of the gossip key can lie in gossip, so all of it is a hint. Only a node's facts, which
// it signs with its own key, can be checked.
package gossip
