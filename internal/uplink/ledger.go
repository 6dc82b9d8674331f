package uplink

import (
	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

// maxReports in one message keeps it under transport.MaxFrame, whatever their texts.
const maxReports = 2048

// ledger has the latest state of each task, and which of them the leader has yet to hear.
type ledger struct {
	entries map[uint64]entry
	unsent  []uint64
}

type entry struct {
	state                      api.TaskState
	assigned, reported, unsent bool
}

// Report sends a task's state. It never blocks: a state that was not sent yet is replaced.
func (l *Link) Report(task uint64, state api.TaskState) {
	l.mu.Lock()
	l.tasks.report(task, state)
	l.mu.Unlock()
	l.signal()
}

func (g *ledger) put(task uint64, e entry) {
	if g.entries == nil {
		g.entries = map[uint64]entry{}
	}
	g.entries[task] = e
}

func (g *ledger) report(task uint64, state api.TaskState) {
	e := g.entries[task]
	if !e.unsent {
		g.unsent = append(g.unsent, task)
	}
	e.state, e.reported, e.unsent = state, true, true
	g.put(task, e)
}

// assign follows the leader's changes. After a full set every state is due again.
func (g *ledger) assign(a *transport.Assignments) {
	if a.Full {
		g.unsent = g.unsent[:0]
		for task, e := range g.entries {
			if !e.reported {
				delete(g.entries, task)
				continue
			}
			e.assigned, e.unsent = false, true
			g.entries[task], g.unsent = e, append(g.unsent, task)
		}
	}
	for i := range a.Tasks {
		e := g.entries[a.Tasks[i].ID]
		e.assigned = true
		g.put(a.Tasks[i].ID, e)
	}
	for _, task := range a.Removed {
		delete(g.entries, task)
	}
}

// take gives the next reports. A task that is not assigned is reported once, and forgotten.
func (g *ledger) take() []transport.Report {
	batch := g.unsent[:min(len(g.unsent), maxReports)]
	reports := make([]transport.Report, 0, len(batch))
	for _, task := range batch {
		e := g.entries[task]
		if !e.unsent {
			continue
		}
		reports = append(reports, transport.Report{Task: task, State: e.state})
		if e.unsent = false; e.assigned {
			g.entries[task] = e
		} else {
			delete(g.entries, task)
		}
	}
	if g.unsent = g.unsent[len(batch):]; len(g.unsent) == 0 {
		g.unsent = nil
	}
	return reports
}
