package tasklog

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

// Limits bound a Store. The oldest output goes first.
type Limits struct {
	FileBytes  int64
	TaskBytes  int64
	TotalBytes int64
	// Attempts is how many are kept for each task.
	Attempts uint32
	// EndedTasks is how many tasks that are not running keep their output.
	EndedTasks int
}

// DefaultLimits are a node's.
var DefaultLimits = Limits{FileBytes: 10 << 20, TaskBytes: 100 << 20, TotalBytes: 2 << 30, Attempts: 10, EndedTasks: 10_000}

// Store is the writing side of a log directory.
type Store struct {
	dir    string
	limits Limits

	mu    sync.Mutex
	tasks map[uint64]*history
	ended []*history // oldest first
	bytes int64
}

// history is the files of one task.
type history struct {
	task  uint64
	dir   string
	files []*file // oldest first
	bytes int64
}

type file struct {
	segment
	bytes   int64
	removed bool
}

// Open takes stock of what the directory holds.
func Open(dir string, limits Limits) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, limits: limits, tasks: map[uint64]*history{}}
	written := map[*history]time.Time{}
	for _, entry := range entries {
		task, err := strconv.ParseUint(entry.Name(), 36, 64)
		if err != nil {
			continue
		}
		h := &history{task: task, dir: taskDir(dir, task)}
		for _, segment := range list(h.dir) {
			if info, err := os.Stat(segment.path(h.dir)); err == nil {
				h.files = append(h.files, &file{segment: segment, bytes: info.Size()})
				h.bytes += info.Size()
				written[h] = info.ModTime()
			}
		}
		s.tasks[task], s.ended, s.bytes = h, append(s.ended, h), s.bytes+h.bytes
	}
	slices.SortFunc(s.ended, func(a, b *history) int { return written[a].Compare(written[b]) })
	return s, nil
}

// Writer appends one attempt's output. A task has one at a time.
type Writer struct {
	store   *Store
	history *history
	next    segment // where the next byte belongs
	current *file   // nil if no file could be made
	open    *os.File
}

// Begin opens the log of an attempt.
func (s *Store) Begin(task uint64, attempt uint32) *Writer {
	s.mu.Lock()
	h := s.tasks[task]
	if h == nil {
		h = &history{task: task, dir: taskDir(s.dir, task)}
		s.tasks[task] = h
	} else {
		s.ended = slices.DeleteFunc(s.ended, func(other *history) bool { return other == h })
	}
	w := &Writer{store: s, history: h, next: segment{attempt: attempt}}
	for _, f := range h.files {
		if f.attempt == attempt { // a crash can lose the count of attempts
			w.next.offset = f.offset + f.bytes
		}
	}
	first := len(h.files) == 0
	s.mu.Unlock()
	// A later attempt needs its file at once, or a reader would take the last one's for it.
	if !first {
		w.rotate()
	}
	return w
}

// Append writes output. What the disk does not take is dropped, so that a task never waits for room.
func (w *Writer) Append(data []byte) {
	if w.open == nil {
		w.rotate()
	}
	if w.open == nil {
		w.next.offset += int64(len(data))
		return
	}
	n, err := w.open.Write(data)
	w.next.offset += int64(len(data))
	if full := w.store.grow(w.history, w.current, int64(n)); full || err != nil {
		w.open.Close()
		w.open = nil
	}
}

// rotate starts a new file, if it can.
func (w *Writer) rotate() {
	s, h := w.store, w.history
	_ = os.Mkdir(h.dir, 0o700) // it exists, or the file fails too
	open, err := os.OpenFile(w.next.path(h.dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	w.open, w.current = open, &file{segment: w.next}

	s.mu.Lock()
	defer s.mu.Unlock()
	// A full disk would otherwise leave an empty file for each write.
	if last := len(h.files) - 1; last >= 0 && h.files[last].attempt == w.next.attempt && h.files[last].bytes == 0 {
		if h.files[last].segment != w.next {
			_ = os.Remove(h.files[last].path(h.dir))
		}
		h.files = h.files[:last]
	}
	h.files = append(h.files, w.current)
	for h.files[0].attempt+s.limits.Attempts <= w.next.attempt {
		s.dropOldest(h)
	}
}

// Close ends the attempt.
func (w *Writer) Close() {
	if w.current == nil {
		w.rotate() // an attempt that wrote nothing is listed too
	}
	if w.open != nil {
		w.open.Close()
	}
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = append(s.ended, w.history)
	for len(s.ended) > s.limits.EndedTasks {
		s.dropEnded()
	}
}

// grow counts bytes written to f, makes room for them, and reports whether f should take no more.
func (s *Store) grow(h *history, f *file, bytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.removed {
		return true
	}
	f.bytes, h.bytes, s.bytes = f.bytes+bytes, h.bytes+bytes, s.bytes+bytes
	for h.bytes > s.limits.TaskBytes {
		s.dropOldest(h)
	}
	for s.bytes > s.limits.TotalBytes {
		s.makeRoom()
	}
	return f.removed || f.bytes >= s.limits.FileBytes
}

// makeRoom takes from a task that has more than one full file before it takes a whole ended task,
// so that a noisy task cannot wipe out the few lines of the others.
func (s *Store) makeRoom() {
	var largest *history
	for _, h := range s.tasks {
		if largest == nil || h.bytes > largest.bytes {
			largest = h
		}
	}
	if largest.bytes <= 2*s.limits.FileBytes && len(s.ended) > 0 {
		s.dropEnded()
	} else {
		s.dropOldest(largest)
	}
}

func (s *Store) dropOldest(h *history) {
	f := h.files[0]
	_ = os.Remove(f.path(h.dir))
	f.removed, h.files = true, h.files[1:]
	h.bytes, s.bytes = h.bytes-f.bytes, s.bytes-f.bytes
}

func (s *Store) dropEnded() {
	h := s.ended[0]
	_ = os.RemoveAll(h.dir)
	delete(s.tasks, h.task)
	s.ended, s.bytes = s.ended[1:], s.bytes-h.bytes
}
