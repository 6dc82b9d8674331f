package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/api"
)

// reference restates the constraints on the API objects and a list of claims, with no index and no care for speed.
type reference struct {
	nodes   map[string]*api.Node
	claims  []Claim
	specs   map[*Request]*api.WorkloadSpec
	revoked []api.RevocationSpec
}

// failures lists, in order, the constraints that a node fails for a slot.
func (ref *reference) failures(r *Request, slot Slot, n *api.Node) (failed []Constraint) {
	spec, inventory := ref.specs[r], &n.Status.Inventory
	check := func(c Constraint, fails bool) {
		if fails {
			failed = append(failed, c)
		}
	}
	check(NodeRevoked, slices.Contains(ref.revoked, api.RevocationSpec{Type: api.RevokeNode, Value: n.Name}))
	check(Liveness, n.Status.Liveness != api.Alive)
	check(Unschedulable, n.Spec.Unschedulable)
	check(FactsExpired, n.Status.FactsExpireAt != nil && !n.Status.FactsExpireAt.After(noon))
	check(Trust, n.Spec.Trust.Rank() < spec.MinTrust().Rank())
	check(WorkloadRevoked, spec.Artifact != nil && slices.Contains(ref.revoked, api.RevocationSpec{Type: api.RevokePackage, Value: spec.Artifact.Package}))
	selector, _ := labels.Parse(spec.Placement.NodeSelector)
	check(Selector, !selector.Matches(labels.Set(n.Labels)))

	cores, bytes := inventory.CPU.Milli()-inventory.Reserved.CPU.Milli(), inventory.Memory.Value()-inventory.Reserved.Memory.Value()
	work := inventory.Capacity*n.Spec.Cap() - inventory.Reserved.Capacity
	clash, own, replaced := false, map[int32]bool{}, slot.Replaces
	for _, c := range ref.on(n.Name) {
		other := ref.specs[c.Request]
		cores, bytes, work = cores-other.Resources.CPU.Milli(), bytes-other.Resources.Memory.Value(), work-other.Resources.Capacity
		if replaced != nil && c == *replaced {
			replaced = nil // an equal claim is another task
			continue
		}
		clash = clash || intersect(spec.Placement.Excludes, other.Placement.Labels) || intersect(spec.Placement.Labels, other.Placement.Excludes)
		if c.Request.workload == r.workload {
			own[c.Index] = true
		}
	}
	if slot.Replaces != nil && slot.Replaces.Node == n.Name {
		delete(own, slot.Replaces.Index)
	}
	check(CoResidency, clash)
	check(MaxPerNode, spec.Placement.MaxPerNode > 0 && len(own) >= int(spec.Placement.MaxPerNode))
	want := &spec.Resources
	check(CPU, want.CPU.Milli() > max(0, cores))
	check(Memory, want.Memory.Value() > max(0, bytes))
	check(Capacity, want.Capacity > max(0, work))
	check(GPU, want.GPU != nil && len(ref.gpusFor(want.GPU, n)) < int(want.GPU.Units()))
	check(Ports, slices.ContainsFunc(want.Ports, func(p api.Port) bool {
		return p.Port != 0 && slices.ContainsFunc(slices.Collect(maps.Values(ref.nodes)), func(other *api.Node) bool {
			counts := other.Name == n.Name || other.Status.Address == n.Status.Address && other.Status.Liveness != api.Dead
			return counts && ref.portTaken(other, p.Port, p.Transport())
		})
	}))
	check(Capabilities, !assignable(want.Capabilities, ref.freeUnits(n)))
	if p := spec.Placement.Performance; p != nil {
		check(Performance, !slices.ContainsFunc(inventory.Capabilities, func(c api.Capability) bool {
			return c.Name == p.Capability && c.Provenance == api.Measured && c.Value >= p.Min
		}))
	}
	return failed
}

func intersect(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func (ref *reference) on(node string) (claims []Claim) {
	for _, c := range ref.claims {
		if c.Node == node {
			claims = append(claims, c)
		}
	}
	return claims
}

func (ref *reference) gpusFor(want *api.GPURequest, n *api.Node) (indexes []int32) {
	for _, g := range n.Status.Inventory.GPUs {
		share, bytes := 1.0, g.Memory.Value()
		for _, taken := range n.Status.Inventory.Reserved.GPUs {
			if taken.Index == g.Index {
				share -= taken.Share
			}
		}
		for _, c := range ref.on(n.Name) {
			if c.Binding != nil && slices.Contains(c.Binding.GPUs, g.Index) {
				other := ref.specs[c.Request].Resources.GPU
				share, bytes = share-other.Fraction(), bytes-other.Memory.Value()
			}
		}
		if share >= want.Fraction() && max(0, bytes) >= want.Memory.Value() && (want.Models == nil || slices.Contains(want.Models, g.Model)) {
			indexes = append(indexes, g.Index)
		}
	}
	return indexes
}

func (ref *reference) portTaken(n *api.Node, number int32, protocol api.Protocol) bool {
	for _, c := range ref.on(n.Name) {
		for _, p := range ref.specs[c.Request].Resources.Ports {
			if c.Binding.Ports[p.Name] == number && p.Transport() == protocol {
				return true
			}
		}
	}
	return slices.Contains(n.Status.Inventory.Reserved.Ports, fmt.Sprintf("%d/%s", number, protocol))
}

// freeUnits has one entry for each unit of a capability that no claim holds.
func (ref *reference) freeUnits(n *api.Node) (units []api.Capability) {
	for _, c := range n.Status.Inventory.Capabilities {
		free := c.Units()
		for _, claim := range ref.on(n.Name) {
			for i := 0; claim.Binding != nil && i < len(claim.Binding.Devices); i++ {
				if d := claim.Binding.Devices[i]; d.Name == c.Name && maps.Equal(d.Attributes, c.Attributes) {
					free -= d.Count
				}
			}
		}
		units = append(units, slices.Repeat([]api.Capability{c}, int(max(0, free)))...)
	}
	return units
}

// assignable tries every way to give each wanted unit a free one.
func assignable(wants []api.CapabilityRequest, units []api.Capability) bool {
	if len(wants) == 0 {
		return true
	}
	want, rest := wants[0], wants[1:]
	if want.Units() > 1 {
		want.Count = new(want.Units() - 1)
		rest = append([]api.CapabilityRequest{want}, rest...)
	}
	for i, unit := range units {
		if unit.Name == want.Name && unit.Provenance.Rank() >= want.MinProvenance.Rank() &&
			labels.SelectorFromValidatedSet(want.Attributes).Matches(labels.Set(unit.Attributes)) &&
			assignable(rest, slices.Delete(slices.Clone(units), i, i+1)) {
			return true
		}
	}
	return false
}

// illegal says what is wrong with a new claim, or returns "".
func (ref *reference) illegal(c Claim, slot Slot) string {
	n, want := ref.nodes[c.Node], &ref.specs[c.Request].Resources
	if failed := ref.failures(c.Request, slot, n); len(failed) > 0 || slot.Node != "" && slot.Node != c.Node {
		return fmt.Sprint("the node fails ", failed)
	}
	if c.Binding == nil {
		c.Binding = &api.Binding{}
	}
	if g := want.GPU; g != nil {
		usable := slices.DeleteFunc(ref.gpusFor(g, n), func(index int32) bool { return !slices.Contains(c.Binding.GPUs, index) })
		if len(usable) != int(g.Units()) || len(usable) != len(c.Binding.GPUs) {
			return "the GPUs have no room"
		}
	}
	for _, p := range want.Ports {
		number := c.Binding.Ports[p.Name]
		if p.Port != 0 && number != p.Port || p.Port == 0 && (number < 20000 || number >= 32768) {
			return "a port has the wrong number"
		}
		for _, other := range ref.nodes {
			if p.Port == 0 && other.Status.Address == n.Status.Address && ref.portTaken(other, number, p.Transport()) {
				return "a picked port is taken at the address"
			}
		}
	}
	free, given := ref.freeUnits(n), []api.Capability{}
	for _, d := range c.Binding.Devices {
		for range d.Count {
			i := slices.IndexFunc(free, func(u api.Capability) bool { return u.Name == d.Name && maps.Equal(u.Attributes, d.Attributes) })
			if i < 0 {
				return "a device is taken"
			}
			given, free = append(given, free[i]), slices.Delete(free, i, i+1)
		}
	}
	if !assignable(want.Capabilities, given) {
		return "the devices are not those asked for"
	}
	return ""
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// sometimes joins about one in every so many of the parts.
func sometimes(rng *rand.Rand, every int, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(string) bool { return rng.IntN(every) > 0 }), ", ")
}

func randomNode(rng *rand.Rand, name string) *api.Node {
	n := newNode(name,
		fmt.Sprintf("cpu: %d, memory: %dGi, capacity: 16, gpus: [%s], capabilities: [%s], reserved: {%s}", pick(rng, 4, 8, 8, 16), pick(rng, 8, 16),
			sometimes(rng, 2, "{index: 0, model: T4, memory: 8Gi}", "{index: 1, model: T4, memory: 8Gi}", "{index: 3, model: A10, memory: 4Gi}"),
			sometimes(rng, 2, "{name: card, attributes: {slot: a, kind: duo}}", "{name: card, count: 2, attributes: {slot: b, kind: quad}, provenance: probed}",
				"{name: card, attributes: {slot: c, kind: duo}}", fmt.Sprintf("{name: perf.fps, value: %d, provenance: measured}", 50*rng.IntN(4))),
			sometimes(rng, 4, "cpu: 5", "memory: 1Gi", "capacity: 10", "ports: [80/tcp, 20001/tcp]", "gpus: [{index: 0, share: 0.5}]")),
		labelled(sometimes(rng, 2, "disk: ssd", "zone: "+pick(rng, "a", "b", "c"))),
		"spec: {"+sometimes(rng, 10, "unschedulable: true", "trust: "+pick(rng, "pinned", "discovered"), "utilizationCap: 0.5")+"}",
		"status: {"+sometimes(rng, 10, "liveness: "+pick(rng, "suspect", "dead"), "factsExpireAt: '2027-01-04T12:00:00Z'")+"}")
	n.Status.Address, n.Status.Load = pick(rng, name, "shared"), pick(rng, nil, new(0.0), new(0.5))
	return n
}

func randomSpec(rng *rand.Rand) *api.WorkloadSpec {
	spec := decode[api.WorkloadSpec](fmt.Sprintf("mode: %s, priority: %d, resources: {%s}, placement: {%s}", pick(rng, "Service", "Batch"), rng.IntN(2),
		sometimes(rng, 3, "cpu: "+pick(rng, "1", "2", "6"), "memory: "+pick(rng, "1Gi", "6Gi"), "capacity: 4",
			"gpu: {"+sometimes(rng, 3, "count: 2", "share: "+pick(rng, "0.25", "0.5"), "memory: 3Gi", "models: [T4]")+"}",
			"ports: ["+sometimes(rng, 2, "{name: a}", "{name: b, port: 80}", "{name: c, port: 80, protocol: udp}")+"]",
			"capabilities: ["+sometimes(rng, 4, "{name: card}", "{name: card, attributes: {slot: a}}",
				"{name: card, count: 2, attributes: {kind: duo}}", "{name: card, minProvenance: probed}")+"]"),
		sometimes(rng, 7, "strategy: "+pick(rng, "Pack", "Spread"), "nodeSelector: "+pick(rng, "disk=ssd", "zone!=a"), "spreadBy: zone",
			"maxPerNode: "+pick(rng, "1", "2"), "minTrust: "+pick(rng, "pinned", "discovered"), "labels: [x]", "excludes: [x]", "gang: true",
			"prefer: [{nodeSelector: disk=ssd, weight: 5}, {nodeSelector: zone=b, weight: -3}]", "performance: {capability: perf.fps, min: 50}")))
	if rng.IntN(8) == 0 {
		spec.Artifact = &api.Artifact{Package: "acme"}
	}
	return spec
}
