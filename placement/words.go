package placement

import (
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"berth.dev/berth/api"
)

func decimal(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }

// bytesText writes n as in 3.5Gi, or in full where rounding would make it look like other.
func bytesText(n, other int64) string {
	rounded := func(n int64) string {
		unit := min(5, max(0, bits.Len64(uint64(n))-1)/10)
		return decimal(math.Round(float64(n)/float64(int64(1)<<(10*unit))*100)/100) + [...]string{"", "Ki", "Mi", "Gi", "Ti", "Pi"}[unit]
	}
	if n != other && rounded(n) == rounded(other) {
		return strconv.FormatInt(n, 10)
	}
	return rounded(n)
}

func (p port) String() string {
	if p.udp {
		return fmt.Sprintf("%d/%s", p.number, api.UDP)
	}
	return fmt.Sprintf("%d/%s", p.number, api.TCP)
}

// lack says, of a node, that it has too little in one dimension.
func lack(dimension int, free, need int64) string {
	free = max(0, free)
	if dimension == memory {
		return fmt.Sprintf("has %s free, needs %s", bytesText(free, need), bytesText(need, free))
	}
	unit := "CPU"
	if dimension == capacity {
		unit = "capacity"
	}
	return fmt.Sprintf("has %s %s free, needs %s", decimal(float64(free)/1000), unit, decimal(float64(need)/1000))
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// some names the first few.
func some(names []string) string {
	if len(names) > examples {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:examples], ", "), len(names)-examples)
	}
	return strings.Join(names, ", ")
}

func (want *deviceRequest) String() string {
	var details []string
	for _, key := range slices.Sorted(maps.Keys(want.attributes)) {
		details = append(details, key+"="+want.attributes[key])
	}
	switch want.provenance {
	case api.Probed.Rank():
		details = append(details, "at least probed")
	case api.Measured.Rank():
		details = append(details, "measured")
	}
	if len(details) == 0 {
		return want.name
	}
	return fmt.Sprintf("%s (%s)", want.name, strings.Join(details, ", "))
}

// describeLack says, of a node, why its GPUs do not take the request.
func (g *gpuRequest) describeLack(gpus []gpu) string {
	if len(gpus) == 0 {
		return "has no GPU"
	}
	accepted, share, bytes := false, int64(0), int64(0)
	for _, device := range gpus {
		if g.accepts(device.model) {
			if accepted, share = true, max(share, device.share); device.share >= g.share {
				bytes = max(bytes, device.memory)
			}
		}
	}
	switch {
	case !accepted:
		return "has no GPU of model " + strings.Join(g.models, " or ")
	case g.count > 1 || g.share == wholeGPU && share < g.share:
		return fmt.Sprintf("has room on %s, needs %d", count(takers(gpus, g), "GPU"), g.count)
	case share < g.share:
		return fmt.Sprintf("has at most %s of one GPU free, needs %s", decimal(float64(share)/wholeGPU), decimal(float64(g.share)/wholeGPU))
	}
	return fmt.Sprintf("has at most %s free on one GPU, needs %s", bytesText(bytes, g.memory), bytesText(g.memory, bytes))
}
