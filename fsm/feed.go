package fsm

import (
	"errors"
	"slices"
	"sync"

	"berth.dev/berth/api"
)

// The window of changes that a reader can resume within.
const (
	windowChanges = 1 << 17
	windowBytes   = 64 << 20
)

// ErrCompacted means that a revision has left the window. Start again from a View.
var ErrCompacted = errors.New("the revision is too old")

// Change is one revision. Old is nil for a creation. New is nil for a removal, and Old then has the revision before.
type Change struct {
	Revision uint64
	Kind     api.Kind
	Old, New Record
}

// Latest is the record as it last stood.
func (c Change) Latest() Record {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Batch is every change after some revision.
type Batch struct {
	// Changes is shared, and must not be written to.
	Changes []Change
	// View is the state after the last of them.
	View *View
	// Next is closed when there is more.
	Next <-chan struct{}
}

// Changes returns what has happened after a revision. A reader that is ahead of this replica gets nothing yet.
func (f *FSM) Changes(after uint64) (Batch, error) {
	f.feed.mu.Lock()
	defer f.feed.mu.Unlock()
	view, changes := f.feed.view, f.feed.changes
	behind := view.revision - min(after, view.revision)
	if behind > uint64(len(changes)) {
		return Batch{}, ErrCompacted
	}
	return Batch{changes[uint64(len(changes))-behind : len(changes) : len(changes)], view, f.feed.next}, nil
}

// feed keeps the latest changes. Readers come to it, so a slow one holds nobody up.
type feed struct {
	mu      sync.Mutex
	view    *View
	changes []Change // consecutive revisions, ending at view's
	bytes   int
	next    chan struct{}
}

func (f *feed) publish(view *View, changes []Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.view = view
	if len(changes) == 0 {
		return
	}
	for _, change := range changes {
		f.bytes += retained(change)
	}
	f.changes = append(f.changes, changes...)
	dropped, droppedBytes := 0, 0
	for ; len(f.changes)-dropped > windowChanges || f.bytes > windowBytes; dropped++ {
		size := retained(f.changes[dropped])
		f.bytes, droppedBytes = f.bytes-size, droppedBytes+size
	}
	f.changes = f.changes[dropped:]
	if droppedBytes > 64<<10 {
		// Large records must not linger in the array's dropped part: make the next append move it.
		f.changes = slices.Clip(f.changes)
	}
	f.wake()
}

func (f *feed) reset(view *View) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.view, f.changes, f.bytes = view, nil, 0
	f.wake()
}

func (f *feed) wake() {
	if f.next != nil {
		close(f.next)
	}
	f.next = make(chan struct{})
}

// retained estimates the bytes of clients' input that only the feed keeps alive after this change.
func retained(c Change) int {
	old, ok := c.Old.(stored)
	if !ok {
		return 0
	}
	if current, ok := c.New.(stored); ok && current.base().Edited == old.base().Edited {
		return 0
	}
	return len(old.base().Body) + old.base().Meta.Size()
}
