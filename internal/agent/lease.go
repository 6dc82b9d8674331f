package agent

import (
	"maps"
	"time"

	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

// keeperPatience is how late a keeper may be with a deadline. It is well inside the margin that the leader leaves.
const keeperPatience = 500 * time.Millisecond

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
			watched := t.deadline != 0
			if t.deadline = until; !watched {
				a.drive(t)
			}
		default:
			a.drive(t)
		}
	}
}

// watchDeadline kills an exclusive task that has outlived its lease. That is the keeper's job,
// but a keeper stands still for as long as the exec of any task does.
func (a *agent) watchDeadline(t *task, next *step, now uptime.Instant) {
	if t.deadline != 0 && t.life.Rules.Exclusive && t.life.running() && next.due(t.deadline.Add(keeperPatience), now) {
		t.deadline = 0
		a.keeper.KillGroup(t.life.State.PID)
	}
}
