package agent

import (
	"berth.dev/berth/api"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// Running describes the tasks that have a process, for a leader whose state was restored and may not know them.
// It leaves out the exclusive ones, which must stop.
func (a *agent) Running() (running []transport.Running) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tasks {
		if t.life.Launched && !t.abandoned && !t.life.Rules.Exclusive {
			running = append(running, t.account)
		}
	}
	return running
}

// endIfForgotten keeps a restored state from running a task again under its old token. The leader places its index afresh.
func (t *task) endIfForgotten(assignment *transport.Assignment, held bool, now uptime.Instant) {
	if assignment.Inherited && !held || assignment.Unknown && !t.life.Launched {
		t.life.stop(api.StopNodeLost, 0, 0, now)
	}
}
