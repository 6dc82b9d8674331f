package placement

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// The GPU policy works in levels: thousandths of a device.
const levels = 1000

const (
	// patience is how many arrivals a gap on a device is given to find one that fits it.
	patience = 100
	// recentRequests is the count at which old requests begin to fade.
	recentRequests = 1 << 16
	maxModelSets   = 256
	// widest is the GPU count from which on requests are not told apart.
	widest = 16
)

// moments describe an amount that varies.
type moments struct{ mean, variance float64 }

// prospect is what future requests are expected to take of some free GPU, and what they will need beside it.
type prospect struct {
	gpu         float64 // in devices
	cpu, memory moments
}

func (p *prospect) add(q *prospect, sign float64) {
	p.gpu += sign * q.gpu
	p.cpu.mean += sign * q.cpu.mean
	p.cpu.variance += sign * q.cpu.variance
	p.memory.mean += sign * q.memory.mean
	p.memory.variance += sign * q.memory.variance
}

// powers are the sums, over requests, of an amount and of its square.
type powers struct{ first, second float64 }

// addAfter adds requests with the sums p, each followed by a draw from rest.
func (s *powers) addAfter(p powers, requests float64, rest moments) {
	s.first += p.first + requests*rest.mean
	s.second += p.second + 2*p.first*rest.mean + requests*(rest.variance+rest.mean*rest.mean)
}

func (s powers) moments(weight float64) moments {
	mean := s.first * weight
	return moments{mean, max(0, s.second*weight-mean*mean)}
}

// shares sums the requests for one level, counting each device of a request apart.
type shares struct {
	requests    float64
	cpu, memory powers
}

// mix is what the GPU policy knows: the cluster's GPUs, and the requests so far.
type mix struct {
	devices map[string]int64 // by model

	requests float64
	byLevel  [levels + 1]shares
	byCount  [widest + 1]float64 // GPU asked for
	byModels map[string]float64  // GPU asked for, by the models accepted

	// The forecast is renewed when the requests have grown by an eighth, so scores can be remembered in between.
	renewAt float64
	forecast
	// epoch changes with the forecast and the prices.
	epoch uint64
}

type forecast struct {
	prospects [levels + 1]prospect // by a device's free level
	// idleWorth is added for a node's idle devices, by their number. It is negative where some requests need more.
	idleWorth [widest + 1]float64
	wanted    map[string]float64 // byModels as fractions of their sum
	prices    map[string]float64 // by model; nil until needed
}

const modelSeparator = "\x00"

func (m *mix) supply(room *Room, sign int64) {
	for _, g := range room.gpus {
		tally(&m.devices, g.model, sign)
	}
	if len(room.gpus) > 0 && len(m.wanted) > 0 {
		m.prices = nil
		m.epoch++
	}
}

func (m *mix) observe(r *Request, tasks int) {
	if r.gpu.count == 0 {
		return
	}
	devices := float64(tasks * r.gpu.count)
	each := func(amount int64) moments { return moments{mean: float64(amount) / float64(r.gpu.count)} }
	level := &m.byLevel[(r.gpu.share*levels+wholeGPU-1)/wholeGPU]
	level.requests += devices
	level.cpu.addAfter(powers{}, devices, each(r.amounts[cpu]))
	level.memory.addAfter(powers{}, devices, each(r.amounts[memory]))

	asked := devices * float64(r.gpu.share) / wholeGPU
	m.byCount[min(r.gpu.count, widest)] += asked
	if set := strings.Join(r.gpu.models, modelSeparator); set != "" && (len(m.byModels) < maxModelSets || m.byModels[set] > 0) {
		if m.byModels == nil {
			m.byModels = map[string]float64{}
		}
		m.byModels[set] += asked
	}
	if m.requests += devices; m.requests >= m.renewAt {
		if m.requests > recentRequests {
			m.fade()
		}
		m.renew()
	}
}

func (m *mix) fade() {
	keep := recentRequests / 2 / m.requests
	m.requests *= keep
	for i, s := range m.byLevel {
		m.byLevel[i] = shares{s.requests * keep, powers{s.cpu.first * keep, s.cpu.second * keep}, powers{s.memory.first * keep, s.memory.second * keep}}
	}
	for i := range m.byCount {
		m.byCount[i] *= keep
	}
	for set := range m.byModels {
		if m.byModels[set] *= keep; m.byModels[set] < 1.0/levels {
			delete(m.byModels, set)
		}
	}
}

func (m *mix) renew() {
	m.renewAt, m.prices = m.requests*9/8, nil
	m.epoch++
	m.renewProspects()

	var asked float64
	for _, gpu := range m.byCount {
		asked += gpu
	}
	var wider float64 // the GPU asked for by requests that need more than so many devices
	for idle := widest; idle > 0; idle-- {
		// The next request may be for a whole device even if none so far was: the likelier, the fewer were seen.
		// Narrow requests fill idle devices anyway, so the loss is small until wide ones are common.
		tooWide := wider / asked
		m.idleWorth[idle] = float64(idle) * (1/(1+m.requests) - tooWide*tooWide)
		wider += m.byCount[idle]
	}
	var named float64
	for _, set := range slices.Sorted(maps.Keys(m.byModels)) { // in order, so that the sums round alike
		named += m.byModels[set]
	}
	m.wanted = map[string]float64{}
	for set, gpu := range m.byModels {
		m.wanted[set] = gpu / named
	}
}

// renewProspects works up from the smallest gap: one of the requests that fit takes it, and leaves a smaller gap.
func (m *mix) renewProspects() {
	var seen []int
	var fitting, chance float64
	for free := range m.prospects {
		if requests := m.byLevel[free].requests; requests > 0 {
			seen, fitting = append(seen, free), fitting+requests
			chance = 1 - math.Pow(max(0, 1-fitting/m.requests), patience)
		}
		if len(seen) == 0 {
			m.prospects[free] = prospect{}
			continue
		}
		var gpu float64
		var cores, bytes powers
		for _, level := range seen {
			s, rest := &m.byLevel[level], &m.prospects[free-level]
			gpu += s.requests * (float64(level)/levels + rest.gpu)
			cores.addAfter(s.cpu, s.requests, rest.cpu)
			bytes.addAfter(s.memory, s.requests, rest.memory)
		}
		weight := chance / fitting
		m.prospects[free] = prospect{gpu * weight, cores.moments(weight), bytes.moments(weight)}
	}
}

// price is a model's part of the GPU that is asked for by name, over its part of the devices.
func (m *mix) price(model string) float64 {
	if m.prices == nil {
		m.prices = map[string]float64{}
		var all int64
		for _, devices := range m.devices {
			all += devices
		}
		for _, set := range slices.Sorted(maps.Keys(m.wanted)) { // in order, so that the sums round alike
			names := strings.Split(set, modelSeparator)
			models := slices.DeleteFunc(slices.Collect(maps.Keys(m.devices)), func(model string) bool { return !namesModel(names, model) })
			var devices int64
			for _, model := range models {
				devices += m.devices[model]
			}
			for _, model := range models {
				m.prices[model] += m.wanted[set] * float64(all) / float64(devices)
			}
		}
	}
	return m.prices[model]
}
