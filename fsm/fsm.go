// Package fsm owns the replicated state: the commands that change it, the views that
// read it, its change feed and its snapshots.
//
// Apply is deterministic and does no I/O. Records are immutable once a view holds them.
package fsm

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// What a proposer reports when it has no Result.
var (
	// ErrNotLeader means that the command was surely not written.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrOutcomeUnknown means that the command may or may not have been written.
	ErrOutcomeUnknown = errors.New("the outcome of the write is not known")
)

// Entry is a committed entry of the log.
type Entry struct {
	Index, Term uint64
	Data        []byte
}

// FSM is one replica of the state. All its methods are safe for concurrent use.
type FSM struct {
	writer sync.Mutex
	view   atomic.Pointer[View]
	feed   feed
}

// New returns an empty state.
func New() *FSM {
	f := new(FSM)
	f.reset(new(View))
	return f
}

// View is the state as of the last Apply. It never changes.
func (f *FSM) View() *View { return f.view.Load() }

// Apply applies the entries in order, and has published them when it returns.
func (f *FSM) Apply(entries []Entry) []Result {
	f.writer.Lock()
	defer f.writer.Unlock()
	return f.apply(entries)
}

func (f *FSM) apply(entries []Entry) []Result {
	d := f.View().draft()
	results := make([]Result, len(entries))
	for i, entry := range entries {
		results[i] = d.applyEntry(entry)
	}
	view := d.View
	f.view.Store(&view)
	f.feed.publish(&view, d.changes)
	return results
}

// ApplyLocal applies a command at the next index with no Raft, for tests and in-memory use.
// A command with no Time gets the present.
func (f *FSM) ApplyLocal(c *Command) Result {
	f.writer.Lock()
	defer f.writer.Unlock()
	stamped := *c
	if stamped.Time == 0 {
		stamped.Time = time.Now().UnixNano()
	}
	return f.apply([]Entry{{f.View().index + 1, c.Leader.Term, stamped.Encode()}})[0]
}

// Try returns what the command would do to this view, and changes nothing.
func (v *View) Try(c *Command) Result { return v.draft().apply(c, v.index+1) }

func (f *FSM) reset(view *View) {
	f.writer.Lock()
	defer f.writer.Unlock()
	f.view.Store(view)
	f.feed.reset(view)
}
