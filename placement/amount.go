package placement

import (
	"math"
	"math/bits"

	"berth.dev/berth/api"
)

// The dimensions in which claims add up.
const (
	cpu      = iota // thousandths of a core
	memory          // bytes
	capacity        // thousandths of the operator's unit
	dimensions
)

// amounts has one figure for each dimension. It is negative where a node is overbooked.
type amounts [dimensions]int64

// maxAmount is above every valid amount, and leaves room to add a few without overflow.
const maxAmount = 1 << 61

// wholeGPU is the share of one device, in millionths, so that three thirds fit.
const wholeGPU = 1_000_000

// short is the first dimension in which free lacks room for a, or -1.
// Asking for none of something always fits, even where it is overbooked.
func (a amounts) short(free amounts) int {
	for d, need := range a {
		if need > 0 && need > free[d] {
			return d
		}
	}
	return -1
}

// sum adds amounts in 128 bits. Claims are recorded even where they do not fit, so 64 could wrap.
type sum struct{ high, low uint64 }

// add adds n, which may be negative.
func (s *sum) add(n int64) {
	var carry uint64
	s.low, carry = bits.Add64(s.low, uint64(n), 0)
	s.high += uint64(n>>63) + carry
}

// value is the sum, held within 0 and maxAmount.
func (s sum) value() int64 {
	switch {
	case int64(s.high) < 0:
		return 0
	case s.high > 0 || s.low > maxAmount:
		return maxAmount
	}
	return int64(s.low)
}

// scaled is x in units of 1/scale, to the nearest. A positive x is never nothing, and an invalid one is.
func scaled(x, scale float64) int64 {
	if !(x > 0) {
		return 0
	}
	return max(1, int64(math.Round(min(x, api.MaxQuantity)*scale)))
}

func gpuShare(fraction float64) int64 { return scaled(min(fraction, 1), wholeGPU) }

// tally adds n to a count, and keeps no entry for a count of zero.
func tally[K comparable](counts *map[K]int64, key K, n int64) {
	if *counts == nil {
		*counts = map[K]int64{}
	}
	if n > 0 {
		(*counts)[key] += n
	} else if left := (*counts)[key] + n; left > 0 {
		(*counts)[key] = left
	} else {
		delete(*counts, key)
	}
}
