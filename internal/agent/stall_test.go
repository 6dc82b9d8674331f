package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// stalledProgram makes a program that nobody can open until it is released, as on a file server that has gone quiet.
func stalledProgram(t *testing.T) (path string, awaitOpen, release func()) {
	dir, err := os.MkdirTemp("/tmp", "berth-test-")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	path = filepath.Join(dir, "program")
	must(t, os.Chmod(dir, 0o755))
	syscall.ForkLock.RLock() // a child forked now would hold the file open
	err = os.WriteFile(path, []byte("#!/bin/sh\n"), 0o755)
	syscall.ForkLock.RUnlock()
	must(t, err)
	file, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	must(t, err)
	awaitOpen = func() {
		eventually(t, "a try to open the program", func() bool {
			lease, _ := unix.FcntlInt(file.Fd(), unix.F_GETLEASE, 0)
			return lease != unix.F_WRLCK
		})
	}
	return path, awaitOpen, func() { _, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) }
}

func TestAProgramThatCannotBeOpenedHoldsUpNoOtherTask(t *testing.T) {
	n := startNode(t)
	path, awaitOpen, release := stalledProgram(t)
	n.assign(job{id: 1, spec: fmt.Sprintf("command: [%s]\n%s", path, batch)})
	awaitOpen()
	n.assign(job{id: 2, spec: shell("true", batch)})
	n.expectEnd(2, "succeeded")
	for _, state := range n.link.history(1) {
		expect(t, "the stalled task, until the other had run,", describe(state), "pending #0")
	}
	release()
	n.expectEnd(1, "succeeded")
}

func TestALapseKillsATaskWhoseKeeperIsHeldUp(t *testing.T) {
	n := startNode(t, job{id: 1, spec: exclusive + shell("sleep 1000 & echo pids $$ $!; wait")}, job{id: 2, spec: forever})
	stopRenewing := n.renew(1)
	pids, other, keeper := n.printedPIDs(1), n.await(2, running).PID, n.keeperPID()
	n.await(1, running)
	must(t, syscall.Kill(keeper, syscall.SIGSTOP))
	carryOn := func() { _ = syscall.Kill(keeper, syscall.SIGCONT) }
	defer carryOn()
	stopRenewing()
	eventually(t, "the lapse", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
	carryOn()
	n.expectEnd(1, "canceled #1 finished: killed because its lease lapsed")
	expect(t, "whether the other task runs", alive(int(other)), true)
}

// The kernel gives up on the stall after 45 s, so the last check is that it did not have to.
func TestAProgramThatCannotBeOpenedFailsItsProbeAndLetsTheAgentStop(t *testing.T) {
	n := startNode(t)
	path, awaitOpen, release := stalledProgram(t)
	defer release()
	n.assign(job{id: 1, spec: fmt.Sprintf("command: [%s]", path)})
	awaitOpen()
	n.assign(job{id: 2, spec: forever + fmt.Sprintf("ready: {command: [%s]}", path)})
	a := n.Node.(*agent)
	eventually(t, "the probe's failure", func() bool { // a report would tell of it only after explainEvery
		a.mu.Lock()
		defer a.mu.Unlock()
		return strings.Contains(a.tasks[2].life.probeError, "could not be read")
	})
	n.stop()
	_, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	expect(t, "whether the stall outlasted the agent", errors.Is(err, unix.EWOULDBLOCK), true)
}
