package main

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"
)

// meter starts accounting for resources. The function it returns records in
// r who used the CPU since, and the servers' memory at that point.
func meter(ctx context.Context, c Cluster, r result) func() error {
	servers0, tool0 := c.CPUTime(), processCPU(os.Getpid())
	busy0, idle0 := machineCPU()
	return func() error {
		servers, tool := c.CPUTime()-servers0, processCPU(os.Getpid())-tool0
		busy, idle := machineCPU()
		r["server_cpu_s"] = seconds(servers)
		r["tool_cpu_s"] = seconds(tool)
		r["tool_cpu_percent"] = round(100 * tool.Seconds() / max(tool+servers, time.Millisecond).Seconds())
		r["other_cpu_s"] = seconds(max(0, busy-busy0-servers-tool))
		r["idle_cpu_s"] = seconds(idle - idle0)
		rss, err := c.RSS(ctx)
		r["rss_mib"], r["server_rss_mib"] = rss, slices.Max(slices.Collect(maps.Values(rss)))
		return err
	}
}
