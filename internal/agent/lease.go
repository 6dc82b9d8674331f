package agent

import (
	"maps"

	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

// Leased lets exclusive tasks run until then. The keeper holds the deadline of each one that runs.
func (a *agent) Leased(tasks []uint64, until uptime.Instant) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := uptime.Now()
	maps.DeleteFunc(a.leases, func(_ uint64, end uptime.Instant) bool { return end <= now })
	for _, id := range tasks {
		if until <= a.leases[id] {
			continue
		}
		a.leases[id] = until
		switch t := a.tasks[id]; {
		case t == nil || a.keeper == nil:
		case t.life.Launched:
			a.keeper.Send(keeper.Request{Key: keeper.Key{Task: id}, Lease: until})
		default:
			a.drive(t)
		}
	}
}
