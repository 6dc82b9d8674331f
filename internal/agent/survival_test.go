package agent

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	bolt "go.etcd.io/bbolt"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/keeper/tasklog"
)

func TestAgentRestartKeepsTasksAsTheyWere(t *testing.T) {
	jobs := []job{
		{id: 1, spec: forever + "ready: {socket: true}"},
		{id: 2, spec: forever + "ready: {command: ['true']}"},
		{id: 3, spec: shell(awaitGo+"echo meanwhile; exit 7", batch)},
	}
	n := startNode(t, jobs...)
	n.await(1, running)
	socket := socketPath(n.layout(), 1)
	_, _, err := askSocket(socket, "PUT", "/v1/ready")
	must(t, err)
	before := []api.TaskState{n.await(1, ready), n.await(2, ready)}
	batchPID := int(n.await(3, running).PID)
	n.assign(job{id: 4, spec: shell("true", batch)}) // once it has run, the keeper has heard all that came before
	n.await(4, finished)
	n.stop()

	n.touch(3, "go")
	eventually(t, "the batch task's exit", func() bool { return !alive(batchPID) })
	n.startCutOff()
	status, _, err := askSocket(socket, "GET", "/v1/endpoints/db")
	must(t, err)
	expect(t, "the socket's answer", status, 200)
	n.Assign(message(true, jobs...))
	expect(t, "the output", n.expectEnd(3, "exhausted #1 finished code 7").Outcome.Output, "meanwhile")
	for i, want := range before {
		if got := n.link.history(uint64(i + 1)); len(got) != 1 || !got[0].Equal(want) {
			t.Errorf("task %d reported %+v, want only %+v", i+1, got, want)
		}
	}
}

// startChildAgent runs an agent in a process of its own, with one task that scatters descendants.
func (n *node) startChildAgent(tether string, fields ...string) (agent *exec.Cmd, pids []int) {
	agent = exec.Command("/proc/self/exe", "agent", n.config.DataDir, tether, shell(scatter+awaitGo, fields...))
	agent.Stderr = os.Stderr
	must(n, agent.Start())
	n.Cleanup(func() { kill(agent) })
	var out bytes.Buffer
	reader := tasklog.NewReader(filepath.Join(n.config.DataDir, "logs"), 1, 1)
	eventually(n, "the task", func() bool {
		_, err := reader.Copy(&out, 1)
		return err == nil && strings.HasSuffix(out.String(), "\n")
	})
	for _, word := range strings.Fields(out.String())[1:] {
		pid, err := strconv.Atoi(word)
		must(n, err)
		pids = append(pids, pid)
	}
	return agent, pids
}

func kill(command *exec.Cmd) {
	_ = command.Process.Kill()
	_ = command.Wait()
}

func TestKillingTheAgentDisturbsNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	agent, pids := n.startChildAgent("free")
	if err := Run(context.Background(), n.config, newFakeLink()); !errors.Is(err, keeper.ErrLocked) {
		t.Errorf("a second agent got %v", err)
	}
	kill(agent)
	n.start(job{id: 1, spec: shell(scatter + awaitGo)})
	expect(t, "the pid", int(n.await(1, ready).PID), pids[0])
}

func TestTetheredTasksDieWithTheAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	agent, pids := n.startChildAgent("tethered")
	keeperPID := n.keeperPID()
	kill(agent)
	eventually(t, "the keeper's end", func() bool { return !alive(keeperPID) })
	expectGone(t, pids)
}

func TestDeletingTheDataDirectoryEndsTheKeeper(t *testing.T) {
	n := startNode(t, job{id: 1, spec: shell(scatter + "sleep 1000")})
	pids, keeperPID, layout := n.printedPIDs(1), n.keeperPID(), n.layout()
	n.stop()
	must(t, os.RemoveAll(n.config.DataDir))
	eventually(t, "the keeper's end", func() bool { return !alive(keeperPID) })
	expectGone(t, pids)
	expect(t, "anything being left", exists(layout.Run) || exists(layout.Work) || exists(n.config.DataDir), false)
}

func TestKillingTheKeeperLeavesNoOrphan(t *testing.T) {
	n := startNode(t, job{id: 1, spec: shell(scatter+awaitGo, "restart: {"+quickly+"}")}, job{id: 2, spec: shell(scatter+awaitGo, batch)})
	bystander := newNode(t)
	bystander.start(job{id: 1, spec: forever})
	service, once, other := n.printedPIDs(1), n.printedPIDs(2), bystander.await(1, running).PID
	n.killKeeper()
	n.await(1, func(s api.TaskState) bool { return running(s) && s.Attempt == 2 })
	expectGone(t, service)
	n.expectEnd(2, "canceled #1 finished: lost")
	expectGone(t, once)
	expect(t, "another node's task being alive", alive(int(other)), true)
}

func TestWorkThatShutdownInterruptsHasNotSucceeded(t *testing.T) {
	n := startNode(t, job{id: 1, spec: shell("trap 'exit 0' TERM; echo up; "+awaitGo, batch)})
	n.printed(1, "up")
	must(t, syscall.Kill(n.keeperPID(), syscall.SIGTERM))
	n.expectEnd(1, "canceled #1 finished: lost")
}

// A job finishes while there is no agent to tell the leader, and then the machine loses power.
func TestFinishedWorkDoesNotRunAgainAfterAReboot(t *testing.T) {
	jobs := []job{{id: 1, spec: shell("echo ran; "+awaitGo+"exit 0", batch)}, {id: 2, spec: forever + "restart: {" + quickly + "}"}, {id: 3, spec: forever}}
	n := startNode(t, jobs...)
	for id := range uint64(3) {
		n.await(id+1, running)
	}
	n.stop()
	n.touch(1, "go")
	eventually(t, "the exit to reach the disk", func() bool { return committedExit(t, n.config.DataDir) })
	n.killKeeper()
	must(t, os.RemoveAll(n.layout().Run))

	n.startCutOff()
	expect(t, "the keeper's children before the leader speaks", n.children(), 0)
	n.Assign(message(true, jobs[:2]...))
	n.expectEnd(1, "succeeded #1 finished code 0")
	expect(t, "the output", n.logs(1), "ran\n")
	expect(t, "the service's attempt", n.await(2, running).Attempt, 2)
	expect(t, "the keeper's children", n.children(), 1)
}

func (n *node) children() (count int) {
	parent := n.keeperPID()
	for _, pid := range processesWith("") {
		if parentOf(pid) == parent {
			count++
		}
	}
	return count
}

// committedExit looks in a copy of the journal, as a power cut would leave it, for the exit of task 1.
func committedExit(t *testing.T, dataDir string) (found bool) {
	path := filepath.Join(dataDir, "keeper", "journal")
	data, err := os.ReadFile(path)
	must(t, err)
	if again, _ := os.ReadFile(path); !bytes.Equal(data, again) {
		return false // it was being written
	}
	must(t, os.WriteFile(path+".copy", data, 0o600))
	db, err := bolt.Open(path+".copy", 0o600, &bolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	must(t, db.View(func(tx *bolt.Tx) error {
		var record keeper.Record
		if bucket := tx.Bucket([]byte("records.v1")); bucket != nil {
			_, value := bucket.Cursor().First()
			found = msgpack.Unmarshal(value[min(len(value), crc32.Size):], &record) == nil && record.Exit != nil
		}
		return nil
	}))
	return found
}

func TestShutdownEndsWhatADyingKeeperLeaves(t *testing.T) {
	n := startNode(t, job{id: 1, spec: shell(scatter + "sleep 1000")})
	pids := n.printedPIDs(1)
	n.stop()
	n.killKeeper()
	// A killed keeper holds its lock until its last thread has gone.
	var lock *os.File
	eventually(t, "the lock", func() bool {
		lock, _ = keeper.Lock(filepath.Join(n.config.DataDir, "keeper"))
		return lock != nil
	})
	time.AfterFunc(100*time.Millisecond, func() { keeper.Unlock(lock) })
	must(t, keeper.Shutdown(t.Context(), n.config.DataDir))
	for _, pid := range pids {
		expect(t, "whether a descendant runs", alive(pid), false)
	}
}
