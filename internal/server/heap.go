package server

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minGarbage is how much a server may allocate between collections, however small its heap.
	// By default a small state is collected dozens of times a second under load.
	minGarbage = 48 << 20
	// Of a heap's bytes past largeHeap, each allows half a byte of garbage, where the default is a whole one.
	largeHeap = 512 << 20
	// leastHeap is the runtime's own, which it scales by the same percentage.
	leastHeap = 4 << 20
)

// garbagePercent is the GOGC for a heap with so many live bytes.
func garbagePercent(live uint64) int {
	garbage := max(minGarbage, min(live, (live+largeHeap)/2))
	return int(100 * garbage / max(live, leastHeap))
}

// paceCollector keeps to garbagePercent for as long as the process lives, unless the operator has set GOGC.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(garbagePercent(live[0].Value.Uint64() + live[1].Value.Uint64()))
	runtime.AddCleanup(new([64]byte), func(struct{}) { paceCollector() }, struct{}{})
}
