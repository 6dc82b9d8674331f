package inventory

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"syscall"

	"berth.dev/berth/api"
)

// Port is a port of this machine. An empty Host stands for every address.
type Port struct {
	Host     string
	Protocol api.Protocol
	Number   int32
}

// Taken reports whether some process has the port.
func (p Port) Taken() bool {
	// A child forked now would hold the port until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	address := net.JoinHostPort(p.Host, strconv.Itoa(int(p.Number)))
	var err error
	if p.Protocol == api.UDP {
		var conn net.PacketConn
		if conn, err = net.ListenPacket("udp", address); err == nil {
			conn.Close()
		}
	} else {
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			listener.Close()
		}
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

// Reserve lists ports that something outside berth has in the inventory, until they are free again.
func (m *Machine) Reserve(ports []Port) {
	m.mu.Lock()
	for _, port := range ports {
		m.outside[port] = true
	}
	m.mu.Unlock()
	nudge(m.stale)
}

func (m *Machine) forgetFreedPorts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.outside, func(port Port, _ bool) bool { return !port.Taken() })
}

// withOutsidePorts adds the ports that were found taken to those that the operator lists.
func withOutsidePorts(listed []string, outside map[Port]bool) []string {
	found := map[string]bool{}
	for port := range outside {
		found[portText(port.Number, port.Protocol)] = true
	}
	for _, text := range listed {
		number, protocol, _ := api.ParsePort(text) // checked when the file was read
		delete(found, portText(number, protocol))
	}
	return slices.Concat(listed, slices.Sorted(maps.Keys(found)))
}

func portText(number int32, protocol api.Protocol) string {
	return fmt.Sprintf("%d/%s", number, protocol)
}
