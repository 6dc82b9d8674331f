package keeper

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/uptime"
)

// This file is the one place that starts and stops a task's process.

// process is a program that the keeper started, with all its descendants.
type process struct {
	record     Record
	mark       uint64
	cgroup     cgroup
	capture    *capture // nil for a probe
	stopSignal syscall.Signal
	grace      time.Duration
	deadline   uptime.Instant // 0 for none
	tripwire   *tripwire      // nil without a deadline

	overdue     *time.Timer // set by the first stop
	killAt      uptime.Instant
	interrupted bool  // the keeper stopped it unasked
	lapsed      bool  // the keeper killed it at its deadline
	exit        *Exit // set when the main process is reaped
}

// The errors of exec that another attempt would meet again.
var fatalErrors = []syscall.Errno{unix.ENOENT, unix.EACCES, unix.ENOEXEC, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.E2BIG, unix.EINVAL}

// start runs the commands side by side. Nothing is reaped meanwhile, so each pid is known before its exit.
func (k *keeper) start(commands map[Key]*Command) {
	var processes []*process
	var forks []func()
	for key, command := range commands {
		p := &process{record: Record{Key: key, Attempt: command.Attempt}, stopSignal: command.StopSignal, grace: command.Grace, deadline: command.Deadline}
		processes, forks = append(processes, p), append(forks, func() { k.launch(p, command) })
	}
	k.forkers.run(forks)
	for _, p := range processes {
		if p.record.Exit == nil {
			k.processes[p.record.Key], k.leaders[int(p.record.PID)] = p, p
			k.alarm.ringBy(p.deadline)
		}
		k.announce(p.record)
	}
}

// launch runs on a forker, and changes only p. Its record has an Exit if the program did not start.
func (k *keeper) launch(p *process, command *Command) {
	if p.record.StartedAt = uptime.Now(); p.pastDeadline(p.record.StartedAt) {
		p.record.Exit = &Exit{At: p.record.StartedAt, Lapsed: true}
	} else if err := k.spawn(p, command); err != nil {
		p.cgroup.remove()
		p.tripwire.trip()
		errno, fromExec := err.(syscall.Errno) //nolint:errorlint // only ForkExec returns a bare Errno
		p.record.Exit = &Exit{At: uptime.Now(), StartError: err.Error(), Fatal: fromExec && slices.Contains(fatalErrors, errno)}
	} else {
		p.tripwire.aim(int(p.record.PID))
	}
}

func (k *keeper) spawn(p *process, command *Command) error {
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if user := command.User; user != nil {
		attributes.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
		if command.LowPorts {
			attributes.AmbientCaps = []uintptr{unix.CAP_NET_BIND_SERVICE}
		}
	}
	var err error
	if p.mark, err = k.family.markNext(); err != nil {
		return err
	}
	if p.deadline != 0 {
		if p.tripwire, err = newTripwire(); err != nil {
			return err
		}
	}
	if k.cgroups != nil {
		name := strconv.FormatUint(p.record.Key.Task, 36) + "." + strconv.FormatUint(uint64(uint32(p.mark)), 10)
		if p.cgroup, attributes.CgroupFD, err = k.cgroups.create(name, command); err != nil {
			return err
		}
		defer unix.Close(attributes.CgroupFD)
		attributes.UseCgroupFD = true
	}
	null := k.home.null.Fd()
	files, reader := []uintptr{null, null, null}, -1
	if p.record.Key.Probe == 0 {
		pipe, err := outputPipe(command.User)
		if err != nil {
			return err
		}
		defer unix.Close(pipe[1])
		reader, files[1], files[2] = pipe[0], uintptr(pipe[1]), uintptr(pipe[1])
	}
	pid, err := syscall.ForkExec(command.Path, command.Args, &syscall.ProcAttr{Dir: command.Dir, Env: command.Env, Files: files, Sys: attributes})
	switch {
	case reader < 0:
	case err != nil:
		unix.Close(reader)
	default:
		p.capture = startCapture(reader, k.output, p.record)
	}
	p.record.PID = int32(pid)
	return err
}

// stop signals the main process, and kills it after grace. Its exit ends the rest.
func (k *keeper) stop(p *process, grace time.Duration) {
	deadline := uptime.Now().Add(grace)
	switch {
	case p.exit != nil:
	case p.overdue == nil:
		p.signal(cmp.Or(p.stopSignal, syscall.SIGKILL))
		p.killAt = deadline
		p.overdue = time.AfterFunc(grace, func() { k.work <- func() { p.signal(syscall.SIGKILL) } })
	case deadline < p.killAt:
		p.killAt = deadline
		p.overdue.Reset(grace)
	}
}

// signal cannot reach a stranger: the pid stays ours until it is reaped.
func (p *process) signal(signal syscall.Signal) {
	if p.exit == nil {
		_ = unix.Kill(int(p.record.PID), signal)
	}
}

// reap collects every child that has exited, adopted orphans too.
func (k *keeper) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		p := k.leaders[pid]
		if p == nil {
			continue
		}
		delete(k.leaders, pid)
		p.exit = &Exit{At: uptime.Now(), Code: int32(status.ExitStatus()), Stopped: p.overdue != nil, Lost: p.interrupted}
		if status.Signaled() {
			p.exit.Signal, p.exit.Code = status.Signal(), 128+int32(status.Signal())
		}
		p.exit.Lapsed = (p.lapsed || p.pastDeadline(p.exit.At)) && status.Signaled() // the agent may have come first
		p.tripwire.trip()
		p.exit.OutOfMemory = p.exit.Code != 0 && p.cgroup.ranOutOfMemory()
		if p.overdue != nil {
			p.overdue.Stop()
		}
		k.dying = append(k.dying, p)
	}
}

// sweep kills the descendants of each process that has exited, and finishes those that have none left.
func (k *keeper) sweep() {
	k.reap()
	if len(k.dying) == 0 {
		return
	}
	gone := func(p *process) bool { return p.cgroup.remove() }
	if k.cgroups == nil {
		orphans, err := findOrphans(k.leaders)
		gone = func(p *process) bool { return err == nil && orphans.kill(p.mark, int(p.record.PID)) }
	}
	k.dying = slices.DeleteFunc(k.dying, func(p *process) bool {
		if !gone(p) {
			return false
		}
		k.finish(p)
		return true
	})
	// Deaths bring SIGCHLD. This is for a cgroup that empties a moment later, or a process stuck in the kernel.
	if len(k.dying) > 0 {
		waited := time.Duration(uptime.Now() - k.dying[len(k.dying)-1].exit.At)
		k.resweep.Reset(min(max(waited, time.Millisecond), time.Second))
	}
}

func (k *keeper) finish(p *process) {
	go func() {
		if p.capture != nil {
			p.capture.finish()
		}
		k.work <- func() {
			delete(k.processes, p.record.Key)
			p.record.Exit = p.exit
			k.announce(p.record)
		}
	}()
}

// strayPatience is how long the keeper waits for processes that SIGKILL does not end. They run no more code of their own.
const strayPatience = 10 * time.Second

// endStrays kills every process of this node's tasks, whichever keeper started it.
func (k *keeper) endStrays() {
	deadline := time.Now().Add(strayPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		k.reap()
		if emptied := k.cgroups.empty(); k.family.killAll() && emptied {
			return
		}
		if time.Now().After(deadline) {
			k.log.Warn("some task processes are still alive after SIGKILL")
			return
		}
		time.Sleep(pause)
	}
}
