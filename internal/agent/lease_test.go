package agent

import (
	"syscall"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uptime"
)

const exclusive = "exclusive: true\n"

func (n *node) lease(d time.Duration, tasks ...uint64) { n.Leased(tasks, uptime.Now().Add(d)) }

// renew keeps a short lease current until the function that it returns is called.
func (n *node) renew(task uint64) (stop func()) {
	ending, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		for tick := time.Tick(20 * time.Millisecond); ; {
			n.lease(3*time.Second, task)
			select {
			case <-tick:
			case <-ending:
				return
			}
		}
	}()
	return func() { close(ending); <-ended }
}

func TestAnExclusiveTaskRunsOnlyUnderItsOwnLease(t *testing.T) {
	n := startNode(t, job{id: 1, spec: exclusive + forever}, job{id: 2, spec: exclusive + forever})
	n.lease(-time.Second, 1)
	n.lease(time.Hour, 2, 3)
	n.assign(job{id: 3, spec: exclusive + forever})
	n.await(2, running)
	n.await(3, running)
	expect(t, "the task without a lease", describe(n.await(1, func(api.TaskState) bool { return true })), "pending #0")
	expect(t, "the keeper's children", n.children(), 2)
}

func TestALapseKillsEverythingWithoutAnAgent(t *testing.T) {
	jobs := []job{{id: 1, spec: exclusive + shell(scatter+"sleep 1000")}, {id: 2, spec: exclusive + forever}}
	n := startNode(t, jobs...)
	stopFirst, stopSecond := n.renew(1), n.renew(2)
	pids, second := n.printedPIDs(1), n.await(2, running).PID
	stopSecond()
	n.lease(time.Hour, 2)
	n.Node.(*agent).keeper.Flush()
	stopFirst()
	n.stop()
	for _, pid := range pids {
		eventually(t, "the lapse", func() bool { return !alive(pid) })
	}
	n.start(jobs...)
	n.expectEnd(1, "canceled #1 finished: killed because its lease lapsed")
	expect(t, "the pid of the task whose lease was extended", n.await(2, running).PID, second)
}

func TestAnExclusiveTaskThatIsGivenUpGetsNoGrace(t *testing.T) {
	n := startNode(t, job{id: 1, spec: exclusive + shell("trap '' TERM; "+scatter+"sleep 1000", "stop: {grace: 1h}")})
	n.lease(time.Hour, 1)
	pids := n.printedPIDs(1)
	n.Assign(message(true))
	for _, pid := range pids {
		eventually(t, "its end", func() bool { return !alive(pid) })
	}
}

func TestAnExclusiveTasksGroupDiesWithTheKeeper(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	agent, pids := n.startChildAgent("free", exclusive)
	kill(agent)
	must(t, syscall.Kill(n.keeperPID(), syscall.SIGKILL))
	eventually(t, "the main process and its child to die", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
}
