package server

import "testing"

func TestSmallHeapsAllowMoreGarbageAndLargeOnesLess(t *testing.T) {
	for live, want := range map[uint64]int{0: 1200, 24 << 20: 200, 48 << 20: 100, 512 << 20: 100, 1 << 30: 75, 1 << 40: 50} {
		if got := garbagePercent(live); got != want {
			t.Errorf("with %d MiB live, it is %d%%, want %d%%", live>>20, got, want)
		}
	}
}
