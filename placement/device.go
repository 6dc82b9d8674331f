package placement

import (
	"fmt"
	"math"
	"slices"

	"berth.dev/berth/api"
)

// device is all of a node's capabilities that have one name and one set of attributes.
type device struct {
	key, name  string
	attributes map[string]string
	provenance int
	units      int64
	// suspect is set if an outside reservation might mean this device.
	suspect bool
}

// deviceRequest is a task's requirement, or an outside reservation.
type deviceRequest struct {
	name       string
	attributes map[string]string
	provenance int
	count      int64
}

func (want *deviceRequest) matches(d *device) bool {
	if d.name != want.name || d.provenance < want.provenance {
		return false
	}
	for key, value := range want.attributes {
		if have, ok := d.attributes[key]; !ok || have != value {
			return false
		}
	}
	return true
}

// overlaps is false only where the two provably mean different devices: a shared key has different values.
func (want *deviceRequest) overlaps(name string, attributes map[string]string) bool {
	if name != want.name {
		return false
	}
	for key, value := range want.attributes {
		if other, ok := attributes[key]; ok && other != value {
			return false
		}
	}
	return true
}

func (want *deviceRequest) consumes() bool { return want.name != api.JobSocketCapability }

func (room *Room) readCapabilities(inventory *api.Inventory) {
	for _, c := range inventory.Reserved.Capabilities {
		if taken := (deviceRequest{name: c.Name, attributes: c.Attributes, count: int64(c.Units())}); taken.consumes() {
			room.reserved = append(room.reserved, taken)
		}
	}
	position := map[string]int{}
	for _, c := range inventory.Capabilities {
		if best, seen := room.measured[c.Name]; c.Provenance == api.Measured && (!seen || c.Value > best) {
			if room.measured == nil {
				room.measured = map[string]float64{}
			}
			room.measured[c.Name] = c.Value
		}
		key := deviceKey(c.Name, c.Attributes)
		if i, seen := position[key]; seen { // a binding cannot tell the two apart
			room.devices[i].units += int64(c.Units())
			room.devices[i].provenance = min(room.devices[i].provenance, c.Provenance.Rank())
			continue
		}
		position[key] = len(room.devices)
		suspect := slices.ContainsFunc(room.reserved, func(taken deviceRequest) bool { return taken.overlaps(c.Name, c.Attributes) })
		room.devices = append(room.devices, device{key, c.Name, c.Attributes, c.Provenance.Rank(), int64(c.Units()), suspect})
	}
}

// device finds a bound device, or returns nil.
func (room *Room) device(bound api.Device) *device {
	key := deviceKey(bound.Name, bound.Attributes)
	if i := slices.IndexFunc(room.devices, func(d device) bool { return d.key == key }); i >= 0 {
		return &room.devices[i]
	}
	return nil
}

// available counts the units that a requirement could have by itself. A reservation names no
// device, so it counts against every requirement that it might overlap.
func (room *Room) available(u *Usage, want *deviceRequest) (units int64) {
	for i := range room.devices {
		if d := &room.devices[i]; want.matches(d) {
			units += max(0, d.units-u.devices[d.key])
		}
	}
	for _, taken := range room.reserved {
		if want.overlaps(taken.name, taken.attributes) {
			units -= taken.count
		}
	}
	return max(0, units)
}

// unmet is the first requirement that cannot be met even by itself, or nil.
func (room *Room) unmet(u *Usage, r *Request) *deviceRequest {
	if r.jobSocket && room.available(u, &jobSocket) == 0 {
		return &jobSocket
	}
	for i := range r.devices {
		if want := &r.devices[i]; room.available(u, want) < want.units() {
			return want
		}
	}
	return nil
}

var jobSocket = deviceRequest{name: api.JobSocketCapability, count: 1}

// units is how many must be available.
func (want *deviceRequest) units() int64 {
	if !want.consumes() {
		return 1
	}
	return want.count
}

func (room *Room) devicesFit(u *Usage, r *Request) bool {
	if room.unmet(u, r) != nil {
		return false
	}
	if len(r.devices) < 2 {
		return true
	}
	_, ok := room.bindDevices(u, r)
	return ok
}

// bindDevices matches a request's requirements jointly, around the outside reservations.
func (room *Room) bindDevices(u *Usage, r *Request) (bound []api.Device, ok bool) {
	m := matching{free: make([]int64, len(room.devices))}
	for i, d := range room.devices {
		m.free[i] = max(0, d.units-u.devices[d.key])
	}
	for _, taken := range room.reserved {
		m.add(taken.count, room.options(taken.matches, func(d *device) bool { return taken.overlaps(d.name, d.attributes) }))
	}
	for _, want := range r.devices {
		safe := func(d *device) bool { return !d.suspect && want.matches(d) }
		if want.consumes() && !m.add(want.count, room.options(safe, want.matches)) {
			return nil, false
		}
	}
	for _, held := range m.held[len(room.reserved):] {
		for i, units := range held {
			if d := &room.devices[i]; units > 0 {
				bound = append(bound, api.Device{Name: d.name, Count: int32(min(units, math.MaxInt32)), Attributes: d.attributes})
			}
		}
	}
	return bound, true
}

// options lists the acceptable devices, with the preferred ones first.
func (room *Room) options(preferred, acceptable func(*device) bool) []int {
	var first, rest []int
	for i := range room.devices {
		if d := &room.devices[i]; preferred(d) {
			first = append(first, i)
		} else if acceptable(d) {
			rest = append(rest, i)
		}
	}
	return append(first, rest...)
}

// matching gives units of devices to takers, and moves earlier takers aside where that helps.
type matching struct {
	free    []int64   // by device
	options [][]int   // by taker
	held    [][]int64 // by taker, then device
}

// add reports whether a new taker got all its units.
func (m *matching) add(units int64, options []int) bool {
	taker := len(m.held)
	m.options, m.held = append(m.options, options), append(m.held, make([]int64, len(m.free)))
	for units > 0 {
		got := m.take(taker, units, make([]bool, len(m.free)))
		if got == 0 {
			return false
		}
		units -= got
	}
	return true
}

// take finds up to limit more units for a taker, along one augmenting path.
func (m *matching) take(taker int, limit int64, visited []bool) int64 {
	for _, d := range m.options[taker] {
		if got := min(limit, m.free[d]); got > 0 {
			m.free[d] -= got
			m.held[taker][d] += got
			return got
		}
	}
	for _, d := range m.options[taker] {
		if visited[d] {
			continue
		}
		visited[d] = true
		for other, held := range m.held {
			if other == taker || held[d] == 0 {
				continue
			}
			if got := m.take(other, min(limit, held[d]), visited); got > 0 {
				held[d] -= got
				m.held[taker][d] += got
				return got
			}
		}
	}
	return 0
}

func (room *Room) admitsDevices(u *Usage, r *Request, bound []api.Device) error {
	if want := room.unmet(u, r); want != nil {
		return fmt.Errorf("%s: too few of %s are free", Capabilities, want)
	}
	if len(bound)+len(r.devices) == 0 {
		return nil
	}
	// The bound devices, taken as a room of their own, must meet the requirements.
	var given Room
	asked := map[string]int64{}
	for _, b := range bound {
		d := room.device(b)
		if d == nil {
			return fmt.Errorf("%s: the node has no %s", Capabilities, deviceKey(b.Name, b.Attributes))
		}
		if asked[d.key] += int64(b.Count); b.Count <= 0 || asked[d.key] > d.units-u.devices[d.key] {
			return fmt.Errorf("%s: %s is taken", Capabilities, d.key)
		}
		given.devices = append(given.devices, *d)
		given.devices[len(given.devices)-1].units = int64(b.Count)
	}
	if _, ok := given.bindDevices(&Usage{}, r); !ok {
		return fmt.Errorf("%s: the bound devices do not meet the request", Capabilities)
	}
	return nil
}
