package quorum

import (
	"io"
	"runtime"
	"sync"

	"github.com/hashicorp/raft"

	"berth.dev/berth/fsm"
)

const (
	// minLogBudget is how far the log grows between snapshots. The budget rises with the
	// size of the last snapshot, so that a large state is not written out again and again.
	minLogBudget = 32 << 20
	// entryCost is counted for each entry beside its data, which also bounds their number.
	entryCost = 2 << 10
)

// machine is the state as Raft sees it. It also weighs the log, since Raft only counts entries.
type machine struct {
	state *fsm.FSM
	// due receives when the log has outgrown its budget.
	due chan struct{}

	mu     sync.Mutex
	budget int64
	// applied is the weight of the entries since the last snapshot began.
	applied int64
	// keepFrom is the index at which applied passed half the budget.
	// Later entries outlive the snapshot, for followers that are a little behind.
	keepFrom uint64
}

var _ raft.BatchingFSM = (*machine)(nil)

func newMachine(state *fsm.FSM) *machine {
	return &machine{state: state, due: make(chan struct{}, 1), budget: minLogBudget}
}

func (m *machine) Apply(log *raft.Log) any { return m.ApplyBatch([]*raft.Log{log})[0] }

// ApplyBatch answers every entry, changes of membership too.
func (m *machine) ApplyBatch(logs []*raft.Log) []any {
	entries := make([]fsm.Entry, 0, len(logs))
	for _, log := range logs {
		if log.Type == raft.LogCommand {
			entries = append(entries, fsm.Entry{Index: log.Index, Term: log.Term, Data: log.Data})
		}
	}
	results := m.state.Apply(entries)
	responses := make([]any, len(logs))
	for i, log := range logs {
		if log.Type == raft.LogCommand {
			responses[i], results = results[0], results[1:]
		}
	}
	m.weigh(entries)
	return responses
}

func (m *machine) weigh(entries []fsm.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, entry := range entries {
		if m.applied <= m.budget/2 {
			m.keepFrom = entry.Index
		}
		m.applied += int64(len(entry.Data)) + entryCost
	}
	if m.applied >= m.budget {
		notify(m.due)
	}
}

// overBudget says how many whole budgets the log has grown by, and from which index to keep it.
func (m *machine) overBudget() (keepFrom uint64, times int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keepFrom, m.applied / m.budget
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applied = 0
	return snapshot{m.state.View()}, nil
}

func (m *machine) Restore(source io.ReadCloser) error {
	defer source.Close()
	return m.state.Restore(source)
}

func (m *machine) fitBudget(snapshotSize int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.budget = max(minLogBudget, snapshotSize)
}

type snapshot struct{ view *fsm.View }

// Persist collects garbage first, so that no collection falls within the snapshot. One that did would find
// a core taken, and have every session help it, and writes would wait behind them.
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	runtime.GC()
	return s.view.WriteSnapshot(sink)
}

func (snapshot) Release() {}
