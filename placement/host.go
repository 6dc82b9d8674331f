package placement

import (
	"math/bits"
	"slices"

	"berth.dev/berth/api"
)

// Ports are picked from here up to where Linux's ephemeral range begins.
const (
	firstPickedPort = 20000
	pickedPorts     = 32768 - firstPickedPort
)

// host is the nodes that share an address, and so its ports. A picked port is one that none of them uses, in either protocol.
type host struct {
	address string
	nodes   []*node
	held    map[port]int64  // by the nodes that are not dead
	uses    map[int32]int64 // of the ports in the picked range
	taken   []uint64        // the keys of uses as bits, as far as the highest
}

func pickable(number int32) bool {
	return firstPickedPort <= number && number < firstPickedPort+pickedPorts
}

func (e *Engine) joinHost(n *node, address string) {
	if n.host = e.hosts[address]; n.host == nil {
		n.host = &host{address: address}
		if address != "" {
			e.hosts[address] = n.host
		}
	}
	n.host.nodes = append(n.host.nodes, n)
	e.changeHostPorts(n, 1)
}

func (e *Engine) leaveHost(n *node) {
	h := n.host
	if h == nil {
		return
	}
	e.changeHostPorts(n, -1)
	i := slices.Index(h.nodes, n)
	if h.nodes = slices.Delete(h.nodes, i, i+1); len(h.nodes) == 0 {
		delete(e.hosts, h.address)
	}
	n.host = nil
}

func (e *Engine) changeHostPorts(n *node, sign int64) {
	for p := range n.room.ports {
		e.changeHostPort(n, p, sign)
	}
	for p, uses := range n.all.ports {
		e.changeHostPort(n, p, sign*uses)
	}
}

func (e *Engine) changeHostPort(n *node, p port, uses int64) {
	h, number := n.host, p.number
	// A dead node's tasks stay in the books until they are replaced, which their own ports must not prevent.
	if number != 0 && n.liveness != api.Dead {
		if tally(&h.held, p, uses); uses < 0 && e.queue.fixedPorts[p] {
			e.wakeHost(h)
		}
	}
	if !pickable(number) {
		return
	}
	tally(&h.uses, number, uses)
	word, bit := int(number-firstPickedPort)/64, uint64(1)<<((number-firstPickedPort)%64)
	for len(h.taken) <= word {
		h.taken = append(h.taken, 0)
	}
	if h.uses[number] > 0 {
		h.taken[word] |= bit
		return
	}
	h.taken[word] &^= bit
	if len(h.uses) > pickedPorts-e.queue.mostPorts-2 { // waiting work may have lacked just this
		e.wakeHost(h)
	}
}

func (e *Engine) wakeHost(h *host) {
	for _, n := range h.nodes {
		e.wake(n)
	}
}

// heldNextDoor reports whether another node at the address has a port.
func (n *node) heldNextDoor(p port) bool {
	if n.host == nil || len(n.host.nodes) == 1 {
		return false
	}
	others := n.host.held[p]
	if n.liveness != api.Dead {
		if others -= n.all.ports[p]; n.room.ports[p] {
			others--
		}
	}
	return others > 0
}

func (r *Request) fixesPort() bool {
	return slices.ContainsFunc(r.ports, func(p portRequest) bool { return p.number != 0 })
}

// hasPorts reports whether enough ports are left to pick.
func (h *host) hasPorts(r *Request) bool {
	left := pickedPorts - len(h.uses)
	if left >= len(r.ports) {
		return true
	}
	_, ok := h.pickPorts(r)
	return ok
}

// pickPorts numbers each of a request's ports, with the lowest free one where it names none.
func (h *host) pickPorts(r *Request) (numbers map[string]int32, ok bool) {
	numbers = make(map[string]int32, len(r.ports))
	next := int32(firstPickedPort)
	for _, p := range r.ports {
		for p.number == 0 {
			free := h.nextFree(next)
			if !pickable(free) {
				return nil, false
			}
			if next = free + 1; !slices.ContainsFunc(r.ports, func(fixed portRequest) bool { return fixed.number == free }) {
				p.number = free
			}
		}
		numbers[p.name] = p.number
	}
	return numbers, true
}

func (h *host) nextFree(from int32) int32 {
	at := int(from - firstPickedPort)
	for at/64 < len(h.taken) {
		if free := ^h.taken[at/64] >> (at % 64); free != 0 {
			at += bits.TrailingZeros64(free)
			break
		}
		at += 64 - at%64
	}
	return firstPickedPort + int32(at)
}
