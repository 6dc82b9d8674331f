package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// order is the leader's latest word on a task. It never changes.
type order struct {
	transport.Assignment
	*template
}

func (o *order) name() string { return api.TaskName(o.workload, o.Index, o.ID) }

func (o *order) binding() *api.Binding { return cmp.Or(o.Binding, &api.Binding{}) }

// task is a life and the things that serve it. The agent's lock guards it.
type task struct {
	id      uint64
	life    life
	intake  intake
	user    *keeper.User
	account transport.Running
	// order is nil until the leader has confirmed the task to this agent. Nothing starts or is reported until then.
	order     *order
	abandoned bool
	// reordered is closed, and replaced, when order changes.
	reordered chan struct{}
	// turn is held by the checkpoint call under way. lastPut is the connection of the latest put.
	turn    chan struct{}
	lastPut uint64

	// deadline is the end of the latest lease that this agent has given the keeper, or 0.
	deadline uptime.Instant
	// given has the Secrets that the latest attempt was started with. Those of order may have changed since.
	given secrets

	noted    []byte
	reported api.TaskState
	// output is the last lines of the attempt outputOf.
	output   string
	outputOf uint32

	timer         *time.Timer
	socket        net.Listener
	cancelPrepare context.CancelFunc
	cancelProbe   context.CancelFunc
	// finished is closed once the life has finished and its files are on their way out.
	finished chan struct{}
}

func (a *agent) newTask(id uint64) *task {
	t := &task{id: id, life: newLife(), reordered: make(chan struct{}), turn: make(chan struct{}, 1), finished: make(chan struct{})}
	a.tasks[id] = t
	return t
}

const noteVersion = 1

// note is what the keeper stores of a task. It has nothing of the environment, the Secrets or the output.
type note struct {
	Version int               `msgpack:"version"`
	Life    life              `msgpack:"life"`
	User    *keeper.User      `msgpack:"user"`
	Intake  intake            `msgpack:"intake"`
	Account transport.Running `msgpack:"account"`
}

func (t *task) restore(data []byte) error {
	var stored note
	err := msgpack.Unmarshal(data, &stored)
	if stored.Version > noteVersion {
		return fmt.Errorf("it has format %d, from a newer berth; this one reads %d", stored.Version, noteVersion)
	}
	t.life, t.user, t.intake, t.account = stored.Life, stored.User, stored.Intake, stored.Account
	return err
}

// tell sends the keeper a request, with the task's note if that has changed, so that the two never disagree.
func (a *agent) tell(t *task, request keeper.Request) {
	data, _ := msgpack.Marshal(note{noteVersion, t.life, t.user, t.intake, t.account}) // plain values always encode
	if !bytes.Equal(data, t.noted) {
		t.noted, request.Note = data, data
	}
	if request.Note != nil || request.Start != nil || request.Stop != nil {
		request.Key.Task = t.id
		a.keeper.Send(request)
	}
}

func (t *task) observe(record *keeper.Record) {
	if exit := record.Exit; exit != nil && exit.StartError != "" {
		if t.order != nil && len(t.order.spec.Command) > 0 {
			exit.StartError = t.order.cannotRun(exit.StartError)
		} else {
			exit.StartError = "cannot run the program: " + exit.StartError
		}
	}
	t.life.observe(record, uptime.Now())
}

// drive does what a task needs now. It follows every event.
func (a *agent) drive(t *task) {
	if a.tasks[t.id] != t || a.keeper == nil {
		return
	}
	now := uptime.Now()
	next := t.life.advance(now, t.order != nil)
	a.watchDeadline(t, &next, now)
	t.intake.settle(t.life.Launched)
	if next.start && a.mayStart(t) && t.cancelPrepare == nil {
		a.prepare(t)
	}
	if t.life.State.Phase != api.PhasePending || t.life.State.Finished || t.life.Launched {
		a.tell(t, keeper.Request{Stop: next.stop})
	}
	a.setTimer(t, next.wake, now)
	a.setProbing(t)
	a.report(t)
	if t.life.State.Finished {
		a.retire(t)
	}
}

func (a *agent) mayStart(t *task) bool {
	leased := !t.life.Rules.Exclusive || a.leases[t.id] > uptime.Now()
	return t.order != nil && !t.order.Unknown && t.order.Intake != api.IntakeQuiesce && leased && a.hasRoom(t)
}

// hasRoom is false for a new task while one that the leader has given up may still hold its memory, ports or devices.
func (a *agent) hasRoom(t *task) bool { return t.life.State.Attempt > 0 || len(a.leaving) == 0 }

func (a *agent) setTimer(t *task, wake, now uptime.Instant) {
	switch {
	case wake == 0 && t.timer != nil:
		t.timer.Stop()
	case wake == 0:
	case t.timer != nil:
		t.timer.Reset(time.Duration(wake - now))
	default:
		t.timer = time.AfterFunc(time.Duration(wake-now), func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.drive(t)
		})
	}
}

func (a *agent) report(t *task) {
	if t.order == nil || t.abandoned {
		return
	}
	state := t.life.State
	if state.Phase == api.PhasePending && (t.life.Launched || t.cancelPrepare != nil && t.order.spec.Artifact == nil) && !state.Finished {
		return // it is about to run
	}
	state.Generation, state.Quiesced = t.order.Generation, t.intake.quiesced()
	if t.life.failed() && !t.order.Unknown { // without its Secrets, they could not be hidden
		if t.outputOf != state.Attempt {
			t.output, t.outputOf = lastLines(a.layout.Logs, t.id, state.Attempt, t.order.secrets, t.given), state.Attempt
		}
		state.Outcome = new(*state.Outcome)
		state.Outcome.Output = t.output
	}
	if !state.Equal(t.reported) {
		t.reported = state
		a.link.Report(t.id, state)
	}
}

// prepare makes ready the next attempt, away from the lock, and then launches it.
func (a *agent) prepare(t *task) {
	ctx, cancel := context.WithCancel(a.ctx)
	t.cancelPrepare = cancel
	t.closeSocket()
	client := a.keeper
	p := &preparation{agent: a, order: t.order, layout: a.layout, attempt: t.life.Attempts + 1, furnished: t.life.Furnished}
	a.workers.Go(func() {
		defer cancel()
		command, err := a.makeReady(p, ctx)
		a.mu.Lock()
		defer a.mu.Unlock()
		t.cancelPrepare, t.socket = nil, p.socket
		stillWanted := a.ctx.Err() == nil && !t.life.State.Finished && t.life.Stop == "" && a.mayStart(t)
		if stillWanted && a.keeper == client && p.attempt == t.life.Attempts+1 {
			t.given = p.secrets
			a.launch(t, command, err)
		}
		a.drive(t)
	})
}

func (a *agent) launch(t *task, command *keeper.Command, err error) {
	if refusal, ok := errors.AsType[*refusal](err); ok {
		a.log.Warn("refused a task", "task", t.order.name(), "reason", refusal.reason, "error", err)
		t.life.refuse(refusal.reason, err.Error())
		return
	}
	t.life.launch()
	if err != nil {
		now := uptime.Now()
		t.life.exited(&keeper.Exit{At: now, StartError: err.Error(), Fatal: true}, now)
		return
	}
	t.user = command.User
	if t.life.Rules.Exclusive {
		command.Deadline = a.leases[t.id]
	}
	t.deadline = command.Deadline
	a.tell(t, keeper.Request{Start: command})
}

// retire removes a finished task's files, and once the leader has let go of it, the task.
func (a *agent) retire(t *task) {
	if t.cancelPrepare != nil {
		t.cancelPrepare() // which drives the task again
		return
	}
	select {
	case <-t.finished:
	default:
		close(t.finished)
		t.closeSocket()
		layout := a.layout
		a.workers.Go(func() {
			a.disk <- struct{}{}
			defer func() { <-a.disk }()
			if err := removeTaskFiles(layout, t.id); err != nil {
				a.log.Warn("cannot remove a task's files", "error", err)
			}
		})
	}
	if t.abandoned {
		delete(a.tasks, t.id)
		a.keeper.Send(keeper.Request{Key: keeper.Key{Task: t.id}, Forget: true})
	}
	if a.leaving[t.id] == nil {
		return
	}
	if delete(a.leaving, t.id); len(a.leaving) == 0 {
		for _, waiting := range a.tasks {
			a.drive(waiting)
		}
	}
}

func (t *task) closeSocket() {
	if t.socket != nil {
		_ = t.socket.Close()
		t.socket = nil
	}
}
