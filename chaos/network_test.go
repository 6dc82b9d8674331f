package chaos

import (
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"berth.dev/berth/test/harness"
)

var networksMade atomic.Int32

// network is a bridge with a namespace for each member. Its rules act between members only: the test
// itself reaches them all, so it can ask a server that is cut off, as a client on that side would.
type network struct {
	t *testing.T
	// bridge also names the table of rules, and begins the names of the ports and namespaces.
	bridge, subnet string
	hosts          int
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	if noSandbox != nil {
		t.Skip(noSandbox)
	}
	id := networksMade.Add(1)
	n := &network{t: t, bridge: fmt.Sprint("net", id), subnet: fmt.Sprintf("10.0.%d.", id)}
	n.feed(fmt.Sprintf("link add %s up address 02:00:00:00:00:01 type bridge\naddress add %s254/24 dev %[1]s\n", n.bridge, n.subnet), "ip", "-batch", "-")
	return n
}

func (n *network) feed(input string, command ...string) {
	n.t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("%q: %v\n%s%s", command, err, input, output)
	}
}

func (n *network) address(host int) string { return fmt.Sprintf("%s%d:7440", n.subnet, host) }

func (n *network) port(m *harness.Member) string { return n.bridge + m.Name }

// attach gives a member the next host.
func (n *network) attach(m *harness.Member) {
	n.t.Helper()
	n.hosts++
	port := n.port(m)
	m.Address, m.Network = n.address(n.hosts), "/run/netns/"+port
	n.feed(fmt.Sprintf("netns add %s\nlink add %[1]s up master %s type veth peer name eth0 netns %[1]s\n", port, n.bridge), "ip", "-batch", "-")
	// One segment to a packet, or a lost packet would stand for up to 64 KiB.
	n.feed(fmt.Sprintf("link set lo up\nlink set eth0 up gso_max_segs 1\naddress add %s%d/24 dev eth0\n", n.subnet, n.hosts), "ip", "-n", port, "-batch", "-")
}

// rule matches packets that are dropped, with no word to their sender.
type rule string

func (n *network) ports(members []*harness.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, n.port(m))
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// deafen drops what the others send to these members.
func (n *network) deafen(members ...*harness.Member) rule {
	return rule(fmt.Sprintf("oifname %s iifname != %[1]s", n.ports(members)))
}

// mute drops what these members send to the others.
func (n *network) mute(members ...*harness.Member) rule {
	return rule(fmt.Sprintf("iifname %s oifname != %[1]s", n.ports(members)))
}

// cut leaves these members only each other.
func (n *network) cut(members ...*harness.Member) []rule {
	return []rule{n.deafen(members...), n.mute(members...)}
}

// sever drops what two members send each other. Both still reach the rest.
func (n *network) sever(a, b *harness.Member) rule {
	return rule(fmt.Sprintf("iifname %s oifname %[1]s", n.ports([]*harness.Member{a, b})))
}

// lose drops a share of the packets between any two members.
func (n *network) lose(percent int) rule {
	return rule(fmt.Sprintf("ip saddr %s0/24 numgen random mod 100 < %d", n.subnet, percent))
}

// set replaces the rules in one step. With none, the network is whole.
func (n *network) set(rules ...rule) {
	n.t.Helper()
	text := fmt.Sprintf("table bridge %s\ndelete table bridge %[1]s\ntable bridge %[1]s {\nchain forward {\ntype filter hook forward priority 0\n", n.bridge)
	for _, r := range rules {
		// ARP passes, so that a partition is silence and not "no route to host".
		text += fmt.Sprintf("ether type ip %s counter drop\n", r)
	}
	n.feed(text+"}\n}\n", "nft", "-f", "-")
}

// dropped counts the packets that the first of the present rules has dropped.
func (n *network) dropped() (packets int) {
	n.t.Helper()
	output, err := exec.Command("nft", "list", "table", "bridge", n.bridge).Output()
	harness.Must(n.t, err)
	_, count, _ := strings.Cut(string(output), "counter packets ")
	_, err = fmt.Sscan(count, &packets)
	harness.Must(n.t, err)
	return packets
}
