package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
)

// Members' ports lie below those that berth gives to tasks and that the kernel gives to
// connections, so a stopped member finds its port still free.
const (
	firstPort = 10000
	portCount = 9000
)

var (
	// host is this test binary's own loopback address, so that its tasks' ports meet no other's.
	host      = fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
	portsUsed atomic.Int32
)

// FreeAddress is a loopback HOST:PORT that is free for TCP and UDP, and that no other test has been given.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for used := portsUsed.Add(1); used < portCount; used = portsUsed.Add(1) {
		address := fmt.Sprintf("%s:%d", host, firstPort+used)
		tcp, err := net.Listen("tcp", address)
		if err != nil {
			continue
		}
		tcp.Close()
		if udp, err := net.ListenPacket("udp", address); err == nil {
			udp.Close()
			return address
		}
	}
	t.Fatal("no free port is left")
	return ""
}
