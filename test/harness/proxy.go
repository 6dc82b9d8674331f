package harness

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Proxy carries the TCP connections that other members make to a server, and can cut one member off.
type Proxy struct {
	cutOff atomic.Int64 // a pid, or 0
}

// BehindProxy makes a server that has not started advertise a proxy, through which later members join.
func (m *Member) BehindProxy() *Proxy {
	c, p := m.cluster, &Proxy{}
	address := FreeAddress(c.t)
	listener, err := net.Listen("tcp", address)
	Must(c.t, err)
	c.t.Cleanup(func() { listener.Close() })
	m.Args, m.Join, c.seeds = append(m.Args, "--advertise", address), nil, []string{address}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.carry(conn, m.Address)
		}
	}()
	return p
}

// Cut silently drops all that passes between a member and the server, until Mend.
func (p *Proxy) Cut(m *Member) { p.cutOff.Store(int64(m.PID())) }

// Mend undoes Cut. Connections that lost data then fail.
func (p *Proxy) Mend() { p.cutOff.Store(0) }

func (p *Proxy) carry(from net.Conn, address string) {
	defer from.Close()
	to, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer to.Close()
	socket := sync.OnceValue(func() string { return socketAt(from.RemoteAddr(), from.LocalAddr()) })
	cut := func() bool {
		pid := p.cutOff.Load()
		return pid != 0 && holdsSocket(pid, socket())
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

func holdsSocket(pid int64, socket string) bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(links, func(link string) bool {
		target, err := os.Readlink(link)
		return err == nil && target == socket
	})
}
