package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// family finds the descendants of tasks without cgroups or root.
//
// Each task carries a mark in its soft RLIMIT_LOCKS, a limit that Linux has ignored since 2.4.25. Unlike a session or
// a variable, it passes through setsid, double forks and a cleared environment, and anyone can read it in /proc.
// The upper half of a mark names the node, and the lower half the process that the keeper started.
type family struct {
	node   uint64
	serial atomic.Uint32
}

func newFamily(node uint32) (*family, error) {
	// Orphans then become the keeper's children, so that none can exit, or fork and exit, unseen.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	f := &family{node: uint64(node>>2 | 1<<30)} // never 0, and far from unlimited
	f.serial.Store(rand.Uint32())
	_, err := f.markNext()
	return f, err
}

// markNext sets the mark that the next child inherits.
func (f *family) markNext() (uint64, error) {
	mark := f.node<<32 | uint64(f.serial.Add(1))
	if err := unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: unix.RLIM_INFINITY}); err != nil {
		return 0, fmt.Errorf("the hard limit on file locks (ulimit -Hx) must be unlimited: %w", err)
	}
	return mark, nil
}

// relative is a process on the machine.
type relative struct {
	pid, parent, session int
	zombie               bool
	mark                 uint64
}

// tree is a set of processes, each with its descendants.
type tree struct {
	roots    []relative
	children map[int][]relative
}

// census lists the machine's processes by parent, leaving out the given ones.
func census(skip map[int]*process) (map[int][]relative, error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	children := map[int][]relative{}
	buffer := make([]byte, 512)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || skip[pid] != nil {
			continue
		}
		stat, err := readProc(pid, "stat", buffer)
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			return nil, err
		}
		// After the name in parentheses come the state, the parent, the group and the session.
		if fields := bytes.SplitN(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" "), 6); len(fields) == 6 {
			r := relative{pid: pid, zombie: string(fields[1]) == "Z"}
			r.parent, _ = strconv.Atoi(string(fields[2]))
			r.session, _ = strconv.Atoi(string(fields[4]))
			children[r.parent] = append(children[r.parent], r)
		}
	}
	return children, nil
}

// readProc reads the start of a process's file, in a third of the calls that os.ReadFile makes.
func readProc(pid int, name string, buffer []byte) ([]byte, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buffer)
	return buffer[:max(n, 0)], err
}

// markOf is 0 for a process that has none, or is gone.
func markOf(pid int) uint64 {
	limits, _ := readProc(pid, "limits", make([]byte, 2048))
	_, row, _ := bytes.Cut(limits, []byte("Max file locks"))
	soft, _, _ := bytes.Cut(bytes.TrimSpace(row), []byte(" "))
	mark, _ := strconv.ParseUint(string(soft), 10, 64)
	return mark
}

// findOrphans finds the children that the keeper has adopted. Once a task's main process is reaped, each of its
// descendants is one of them or below one. Only the caller reaps, so none of them can vanish during the search.
func findOrphans(leaders map[int]*process) (tree, error) {
	children, err := census(leaders)
	roots := children[os.Getpid()]
	for i := range roots {
		roots[i].mark = markOf(roots[i].pid)
	}
	return tree{roots, children}, err
}

// kill ends the roots with this mark or session and all below them, and reports whether there were none.
func (t tree) kill(mark uint64, session int) bool {
	none := true
	for _, root := range t.roots {
		if root.mark == mark || root.session == session {
			none = false
			t.killFrom(root.pid)
		}
	}
	return none
}

func (t tree) killFrom(pid int) {
	_ = unix.Kill(pid, unix.SIGKILL)
	children := t.children[pid]
	delete(t.children, pid) // a reused pid could make a loop
	for _, child := range children {
		t.killFrom(child.pid)
	}
}

// killAll ends every process that has a mark of this node or is the keeper's child, and reports whether there were none.
func (f *family) killAll() bool {
	children, err := census(nil)
	self, t := os.Getpid(), tree{children: children}
	for parent, siblings := range children {
		for _, r := range siblings {
			if r.pid != self && (parent == self || !r.zombie && markOf(r.pid)>>32 == f.node) {
				t.roots = append(t.roots, r)
			}
		}
	}
	for _, root := range t.roots {
		t.killFrom(root.pid)
	}
	return err == nil && len(t.roots) == 0
}
