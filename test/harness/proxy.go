package harness

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Proxy carries the connections and the gossip that are sent to some members, and can cut one member off.
type Proxy struct {
	cutOff atomic.Pointer[isolated]
}

type isolated struct {
	pid     int
	address string
}

// BehindProxy makes a server that has not started advertise a proxy, through which later members join.
func (m *Member) BehindProxy() *Proxy {
	p := &Proxy{}
	m.Join, m.cluster.seeds = nil, []string{p.Add(m)}
	return p
}

// Add makes a member that has not started advertise an address of the proxy, which it returns.
func (p *Proxy) Add(m *Member) (address string) {
	t := m.cluster.t
	address = FreeAddress(t)
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	packets, err := net.ListenPacket("udp", address)
	Must(t, err)
	t.Cleanup(func() {
		listener.Close()
		packets.Close()
	})
	m.Args = append(m.Args, "--advertise", address)
	go p.relay(packets, m.Address)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.carry(conn, m.Address)
		}
	}()
	return address
}

// Cut silently drops all that the proxy would carry to or from a member, until Mend.
func (p *Proxy) Cut(m *Member) { p.cutOff.Store(&isolated{m.PID(), m.Address}) }

// Mend undoes Cut. Connections that lost data then fail.
func (p *Proxy) Mend() { p.cutOff.Store(nil) }

func (p *Proxy) relay(packets net.PacketConn, address string) {
	to, packet := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)), make([]byte, 1<<16)
	for {
		n, from, err := packets.ReadFrom(packet)
		if err != nil {
			return
		}
		if off := p.cutOff.Load(); off == nil || off.address != address && off.address != from.String() {
			_, _ = packets.WriteTo(packet[:n], to) // gossip allows for loss
		}
	}
}

func (p *Proxy) carry(from net.Conn, address string) {
	defer from.Close()
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer to.Close()
	socket := sync.OnceValue(func() string { return socketAt(from.RemoteAddr(), from.LocalAddr()) })
	cut := func() bool {
		off := p.cutOff.Load()
		return off != nil && (off.address == address || holdsSocket(off.pid, socket()))
	}
	ended := make(chan struct{}, 2)
	for _, way := range [][2]net.Conn{{to, from}, {from, to}} {
		go func() {
			_, _ = io.Copy(lossy{way[0], cut}, way[1]) // either end may go at any time
			ended <- struct{}{}
		}()
	}
	<-ended
}

type lossy struct {
	io.Writer
	cut func() bool
}

func (l lossy) Write(data []byte) (int, error) {
	if l.cut() {
		return len(data), nil
	}
	return l.Writer.Write(data)
}

// socketAt names the local end of a connection as /proc/PID/fd does.
func socketAt(local, remote net.Addr) string {
	hasPort := func(field string, address net.Addr) bool {
		return strings.HasSuffix(field, fmt.Sprintf(":%04X", address.(*net.TCPAddr).Port))
	}
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[9] != "0" && hasPort(fields[1], local) && hasPort(fields[2], remote) {
			return "socket:[" + fields[9] + "]"
		}
	}
	return ""
}

func holdsSocket(pid int, socket string) bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(links, func(link string) bool {
		target, err := os.Readlink(link)
		return err == nil && target == socket
	})
}
