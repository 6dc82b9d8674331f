package keeper

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/durable"
	"berth.dev/berth/internal/keeper/tasklog"
)

// checkEvery is how often the keeper checks that its data directory still exists.
const checkEvery = 2 * time.Second

// firstAgentWait is how long a new keeper waits for the agent that launched it, which may have died since.
const firstAgentWait = 5 * time.Second

// maxBatch bounds the requests that are handled at once.
const maxBatch = 64

// keeper is all the state of the process. Only the goroutine in run changes it; others send it work.
type keeper struct {
	home    *home
	layout  Layout
	log     hclog.Logger
	journal *journal
	output  *tasklog.Store
	family  *family
	cgroups *cgroups // nil where the host offers none
	forkers forkers

	work      chan func()
	processes map[Key]*process // from the start until the Exit is recorded
	leaders   map[int]*process // by pid, until reaped
	dying     []*process       // reaped, with descendants that may be alive
	resweep   *time.Timer
	alarm     *alarm // rings no later than the earliest deadline
	agent     *attachment
	attached  bool // an agent has been here
	ending    bool
}

// Main runs the keeper of a data directory until it is shut down, gets SIGTERM, or the directory is deleted.
// It closes standard error once it accepts connections.
func Main(dataDir string) error {
	// Catching, unlike ignoring, is not inherited: tasks start with the default action for each of these.
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	syscall.Umask(0o022)
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // keeps descriptors leaked to us from tasks, since Linux 5.11
	_ = os.WriteFile("/proc/self/comm", []byte("berth"), 0)          // or ps shows "exe"

	k, err := open(dataDir)
	if err != nil {
		return fmt.Errorf("keeper of %s: %w", dataDir, err)
	}
	listener, err := k.home.listen()
	if err != nil {
		return err
	}
	if err := k.home.takeStderr(); err != nil {
		return err
	}
	unmapStartupCode()
	go k.accept(listener)
	k.run(terminate)
	return k.close()
}

// open takes over a data directory, and ends whatever an earlier keeper left running.
func open(dataDir string) (*keeper, error) {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	k := &keeper{
		log:       hclog.New(&hclog.LoggerOptions{Name: "keeper"}),
		work:      make(chan func(), 256),
		processes: map[Key]*process{},
		leaders:   map[int]*process{},
		resweep:   time.NewTimer(0),
	}
	if k.home, err = claimHome(dataDir); err != nil {
		return nil, err
	}
	if k.family, err = newFamily(k.home.id); err != nil {
		return nil, err
	}
	if k.alarm, err = newAlarm(func() { k.work <- k.enforceDeadlines }); err != nil {
		return nil, err
	}
	k.cgroups = openCgroups(k.home.name())
	// Without cgroups each process is known by its mark, which is the whole keeper's until the fork.
	if k.cgroups == nil {
		k.forkers = newForkers(1)
	} else {
		k.forkers = newForkers(maxForkers)
	}
	k.endStrays()
	if k.layout, err = makeLayout(dataDir, k.home.name()); err != nil {
		return nil, err
	}
	if err := k.home.hold(k.layout.Run); err != nil {
		return nil, err
	}
	if k.output, err = tasklog.Open(k.layout.Logs, tasklog.DefaultLimits); err != nil {
		return nil, err
	}
	if k.journal, err = openJournal(filepath.Join(k.home.dir.Name(), "journal"), k.log); err != nil {
		return nil, err
	}
	// The journal and the link to sticky data must outlast a power cut.
	return k, errors.Join(durable.Sync(k.home.dir.Name()), durable.Sync(dataDir))
}

func (k *keeper) run(terminate <-chan os.Signal) {
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	check, unwanted := time.Tick(checkEvery), time.After(firstAgentWait)
	for !k.ending || len(k.processes) > 0 {
		select {
		case do := <-k.work:
			do()
		case <-exited:
			k.sweep()
		case <-k.resweep.C:
			k.sweep()
		case <-terminate:
			k.shutDown()
		case <-unwanted:
			k.ending = k.ending || !k.attached
		case <-check:
			if k.home.deleted() {
				k.shutDown()
			}
		}
	}
}

// shutDown stops every process, each with its own signal and grace.
func (k *keeper) shutDown() {
	k.ending = true
	for _, p := range k.processes {
		p.interrupted = p.interrupted || p.overdue == nil
		k.stop(p, p.grace)
	}
}

func (k *keeper) close() error {
	k.endStrays()
	k.cgroups.remove()
	return errors.Join(k.journal.close(), k.layout.clear())
}

func (k *keeper) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, until a task ends
			continue
		}
		go k.serve(newWire(conn))
	}
}

// attachment is an agent's connection. Its queue is bounded by what the agent asked for: two records for each start.
type attachment struct {
	*wire
	tethered bool
}

func (k *keeper) serve(w *wire) {
	defer w.close()
	var greeting hello
	if w.decoder.Decode(&greeting) != nil {
		return
	}
	switch {
	case greeting.Shutdown:
		k.work <- k.shutDown
		return
	case greeting.Version != protocolVersion:
		w.send(Welcome{Version: protocolVersion})
		_ = w.decoder.Skip() // until the agent has read it and hangs up
		return
	}
	agent := &attachment{w, greeting.Tethered}
	k.work <- func() { k.attach(agent) }
	requests := make(chan Request, maxBatch)
	for {
		var request Request
		if w.decoder.Decode(&request) != nil {
			break
		}
		requests <- request
		k.work <- func() { k.handle(agent, requests) }
	}
	k.work <- func() { k.detach(agent) }
}

// attach makes this the agent that the keeper obeys, in place of any earlier one.
func (k *keeper) attach(agent *attachment) {
	if k.agent != nil {
		k.detach(k.agent)
	}
	if k.ending {
		agent.close()
		return
	}
	k.agent, k.attached = agent, true
	agent.send(Welcome{
		Version: protocolVersion, PID: os.Getpid(), Layout: k.layout,
		Unenforced: k.cgroups.unenforced(), Records: k.journal.all(),
	})
}

func (k *keeper) detach(agent *attachment) {
	if k.agent != agent {
		return
	}
	k.agent = nil
	agent.close()
	for key, p := range k.processes {
		if key.Probe != 0 {
			k.stop(p, 0)
		}
	}
	if agent.tethered {
		k.shutDown()
	}
}

// handle takes the requests that are waiting, in order, and starts together the processes that it can.
func (k *keeper) handle(from *attachment, requests chan Request) {
	starts := map[Key]*Command{}
	for range len(requests) {
		request := <-requests
		if from != k.agent {
			continue
		}
		key := request.Key
		if request.Note != nil {
			k.journal.note(key.Task, request.Note)
		}
		if request.Start != nil && k.processes[key] == nil && starts[key] == nil && !k.ending {
			starts[key] = request.Start
		}
		if request.Lease != 0 || request.Stop != nil || request.Forget {
			k.start(starts)
			clear(starts)
			k.amend(request)
		}
	}
	k.start(starts)
}

// amend does the parts of a request that follow its Start.
func (k *keeper) amend(request Request) {
	p := k.processes[request.Key]
	if p != nil && p.deadline != 0 {
		p.deadline = max(p.deadline, request.Lease)
	}
	if request.Stop != nil && p != nil {
		k.stop(p, *request.Stop)
	}
	if request.Forget && p == nil {
		k.journal.forget(request.Key.Task)
	}
}

// announce stores a record, and tells the agent if there is one.
func (k *keeper) announce(record Record) {
	if record.Key.Probe == 0 {
		k.journal.put(record)
	}
	if k.agent != nil {
		k.agent.send(record)
	}
}
