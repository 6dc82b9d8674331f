package placement

import (
	"cmp"
	"fmt"
	"slices"

	"berth.dev/berth/api"
)

// Room is what a node's inventory leaves for berth, in integers. It is immutable.
type Room struct {
	total   amounts // capacity is under its cap
	offered amounts // total less reserved
	gpus    []gpu   // sorted by index; share is less reserved
	ports   map[port]bool

	devices  []device
	reserved []deviceRequest
	measured map[string]float64 // the best measured value of each capability
}

// gpu is a device and the room on it.
type gpu struct {
	index         int32
	model         string
	share, memory int64
	totalMemory   int64
}

func (g *gpu) takes(want *gpuRequest) bool {
	return g.share >= want.share && (want.memory == 0 || g.memory >= want.memory) && want.accepts(g.model)
}

// NewRoom reads a valid inventory, which must not change afterwards. The cap limits capacity only.
func NewRoom(inventory *api.Inventory, utilizationCap float64) *Room {
	reserved := &inventory.Reserved
	room := &Room{total: amounts{
		inventory.CPU.Milli(), inventory.Memory.Value(), scaled(inventory.Capacity*min(1, utilizationCap), 1000),
	}}
	for d, taken := range (amounts{reserved.CPU.Milli(), reserved.Memory.Value(), scaled(reserved.Capacity, 1000)}) {
		room.offered[d] = room.total[d] - taken
	}
	for _, g := range inventory.GPUs {
		room.gpus = append(room.gpus, gpu{g.Index, g.Model, wholeGPU, g.Memory.Value(), g.Memory.Value()})
	}
	slices.SortStableFunc(room.gpus, func(a, b gpu) int { return cmp.Compare(a.index, b.index) })
	for _, taken := range reserved.GPUs {
		g := room.gpu(taken.Index)
		if g == nil {
			continue
		}
		if g.share = max(0, g.share-gpuShare(taken.Share)); taken.Exclusive {
			g.share = 0
		}
	}
	for _, text := range reserved.Ports {
		if number, protocol, err := api.ParsePort(text); err == nil {
			if room.ports == nil {
				room.ports = map[port]bool{}
			}
			room.ports[port{number, protocol == api.UDP}] = true
		}
	}
	room.readCapabilities(inventory)
	return room
}

// gpu finds a device by index, or returns nil.
func (room *Room) gpu(index int32) *gpu {
	i, found := slices.BinarySearchFunc(room.gpus, index, func(g gpu, index int32) int { return cmp.Compare(g.index, index) })
	if !found {
		return nil
	}
	return &room.gpus[i]
}

func (room *Room) free(u *Usage) (free amounts) {
	for d := range free {
		free[d] = room.offered[d] - u.sums[d].value()
	}
	return free
}

// less is g with the claims on it taken away.
func (g gpu) less(u *Usage) gpu {
	if i, found := u.findGPU(g.index); found {
		g.share = max(0, g.share-u.gpus[i].share)
		g.memory = max(0, g.memory-u.gpus[i].memory.value())
	}
	return g
}

func (room *Room) portTaken(u *Usage, p port) bool { return room.ports[p] || u.ports[p] > 0 }

// Admits returns an error unless a claim with this binding fits beside those in u, which may be nil.
func (room *Room) Admits(u *Usage, r *Request, b *api.Binding) error {
	if u == nil {
		u = &Usage{}
	}
	if b == nil {
		b = &api.Binding{}
	}
	free := room.free(u)
	if d := r.amounts.short(free); d >= 0 {
		return fmt.Errorf("%s: the node %s", (failCPU << d).first(), lack(d, free[d], r.amounts[d]))
	}
	return cmp.Or(room.admitsGPUs(u, &r.gpu, b.GPUs), room.admitsPorts(u, r, b), room.admitsDevices(u, r, b.Devices))
}

func (room *Room) admitsGPUs(u *Usage, want *gpuRequest, bound []int32) error {
	if len(bound) != want.count {
		return fmt.Errorf("%s: %d bound, needs %d", GPU, len(bound), want.count)
	}
	for i, index := range bound {
		g := room.gpu(index)
		if g == nil {
			return fmt.Errorf("%s: the node has no GPU %d", GPU, index)
		}
		if left := g.less(u); !left.takes(want) || slices.Contains(bound[:i], index) {
			return fmt.Errorf("%s: the claim does not fit on GPU %d", GPU, index)
		}
	}
	return nil
}

func (room *Room) admitsPorts(u *Usage, r *Request, b *api.Binding) error {
	for i, p := range r.ports {
		bound := p.boundIn(b)
		if bound.number <= 0 || p.number != 0 && p.number != bound.number {
			return fmt.Errorf("%s: %q is not bound as it asks", Ports, p.name)
		}
		twice := slices.ContainsFunc(r.ports[:i], func(other portRequest) bool { return other.boundIn(b) == bound })
		if twice || room.portTaken(u, bound) {
			return fmt.Errorf("%s: %s is taken", Ports, bound)
		}
	}
	return nil
}
