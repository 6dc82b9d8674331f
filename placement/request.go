package placement

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/api"
)

// Request is what each task of one workload asks of a node. It is immutable, so goroutines may share it.
type Request struct {
	workload workloadID
	amounts  amounts
	gpu      gpuRequest
	ports    []portRequest
	devices  []deviceRequest

	priority  int32
	batch     bool // its tasks will finish
	perNode   bool
	jobSocket bool
	minTrust  api.Trust
	trustRank int
	revocable []api.RevocationSpec

	rules       api.Placement
	selector    selector
	preferences []selector
	// bestPreference is the highest sum of weights that a node could have.
	bestPreference int64
}

// workloadID has no name for a task that belongs to no known workload.
type workloadID struct{ namespace, name string }

type gpuRequest struct {
	count         int // 0 without a GPU
	share, memory int64
	models        []string // sorted
}

func (g *gpuRequest) accepts(model string) bool {
	return len(g.models) == 0 || namesModel(g.models, model)
}

func namesModel(names []string, model string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == model || api.ModelMatches(name, model) })
}

type portRequest struct {
	name string
	port // number 0 asks berth to pick
}

type port struct {
	number int32
	udp    bool
}

// selector is a node selector. One that does not parse matches nothing.
type selector struct {
	text   string
	parsed labels.Selector
	weight int64
}

func newSelector(text string, weight int32) selector {
	parsed, err := labels.Parse(text)
	if err != nil {
		parsed = labels.Nothing()
	}
	return selector{text, parsed, int64(weight)}
}

// NewRequest reads a valid spec, which must not change afterwards.
func NewRequest(namespace, workload string, spec *api.WorkloadSpec) *Request {
	resources := &spec.Resources
	r := &Request{
		workload:  workloadID{namespace, workload},
		amounts:   amounts{resources.CPU.Milli(), resources.Memory.Value(), scaled(resources.Capacity, 1000)},
		priority:  spec.Priority,
		batch:     spec.Mode == api.ModeBatch,
		perNode:   spec.Mode == api.ModePerNode,
		jobSocket: spec.NeedsJobSocket(),
		minTrust:  spec.MinTrust(),
		trustRank: spec.MinTrust().Rank(),
		rules:     spec.Placement,
	}
	if g := resources.GPU; g != nil && g.Units() > 0 {
		models := slices.Compact(slices.Sorted(slices.Values(g.Models)))
		r.gpu = gpuRequest{int(g.Units()), gpuShare(g.Fraction()), g.Memory.Value(), models}
	}
	for _, p := range resources.Ports {
		r.ports = append(r.ports, portRequest{p.Name, port{p.Port, p.Transport() == api.UDP}})
	}
	for _, c := range resources.Capabilities {
		r.addDevice(deviceRequest{c.Name, c.Attributes, c.MinProvenance.Rank(), int64(c.Units())})
	}
	if a := spec.Artifact; a != nil {
		r.revocable = slices.DeleteFunc([]api.RevocationSpec{
			{Type: api.RevokePackage, Value: a.Package},
			{Type: api.RevokeSigner, Value: a.Signer},
			{Type: api.RevokeArtifact, Value: strings.ToLower(a.SHA256)},
		}, func(ref api.RevocationSpec) bool { return ref.Value == "" })
	}
	if text := spec.Placement.NodeSelector; text != "" {
		r.selector = newSelector(text, 0)
	}
	for _, p := range spec.Placement.Prefer {
		r.preferences = append(r.preferences, newSelector(p.NodeSelector, p.Weight))
		r.bestPreference += int64(max(0, p.Weight))
	}
	return r
}

// addDevice folds equal requirements into one, so that two of one unit mean the same as one of two.
func (r *Request) addDevice(d deviceRequest) {
	for i, other := range r.devices {
		if other.name == d.name && other.provenance == d.provenance && maps.Equal(other.attributes, d.attributes) {
			r.devices[i].count += d.count
			return
		}
	}
	r.devices = append(r.devices, d)
}

// deviceKey identifies a device on its node.
func deviceKey(name string, attributes map[string]string) string {
	if len(attributes) == 0 {
		return name
	}
	encoded, _ := json.Marshal(attributes) // cannot fail, and sorts the keys
	return name + " " + string(encoded)
}
