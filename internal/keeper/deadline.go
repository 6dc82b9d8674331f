package keeper

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/uptime"
)

func (p *process) pastDeadline(now uptime.Instant) bool { return p.deadline != 0 && p.deadline <= now }

// enforceDeadlines kills the processes whose time is up. It kills their descendants at once too, since the main
// process may be slow to die.
func (k *keeper) enforceDeadlines() {
	k.alarm.at = 0
	now := uptime.Now()
	var lapsed []*process
	for _, p := range k.leaders {
		switch {
		case p.lapsed:
		case p.pastDeadline(now):
			p.lapsed, lapsed = true, append(lapsed, p)
			p.signal(syscall.SIGKILL)
			p.tripwire.trip()
		default:
			k.alarm.ringBy(p.deadline)
		}
	}
	var children tree
	if k.cgroups == nil && len(lapsed) > 0 {
		children, _ = findOrphans(nil) // the sweep finds any that this misses
	}
	for _, p := range lapsed {
		p.cgroup.kill()
		children.kill(p.mark, int(p.record.PID))
	}
}

// alarm is a timer on the clock of uptime. Go's own timers stand still while the machine is suspended.
type alarm struct {
	fd int
	at uptime.Instant // 0 if it is not set
}

func newAlarm(ring func()) (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make a timer: %w", err)
	}
	go func() {
		timer := os.NewFile(uintptr(fd), "timer")
		for {
			if _, err := timer.Read(make([]byte, 8)); err != nil {
				panic(err) // a keeper that cannot keep deadlines must take its tasks with it
			}
			ring()
		}
	}()
	return &alarm{fd: fd}, nil
}

// ringBy sets the alarm, unless at is 0 or it will ring sooner.
func (a *alarm) ringBy(at uptime.Instant) {
	if at != 0 && (a.at == 0 || at < a.at) {
		a.at = at
		_ = unix.TimerfdSettime(a.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at))}, nil) // fails only for a bad argument
	}
}

// tripwire has the kernel kill a process group when the keeper dies, which a parent-death signal does for one process only.
//
// It is a pipe that only the keeper holds, with SIGKILL as each end's I/O signal. Whichever end closes first, the
// other signals its owner. Its methods accept nil.
type tripwire struct{ ends []int }

func newTripwire() (*tripwire, error) {
	w := &tripwire{make([]int, 2)}
	if err := unix.Pipe2(w.ends, unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make a pipe: %w", err)
	}
	return w, errors.Join(w.set(unix.F_SETSIG, int(unix.SIGKILL)), w.set(unix.F_SETFL, unix.O_ASYNC))
}

func (w *tripwire) set(command, value int) error {
	for _, end := range w.ends {
		if _, err := unix.FcntlInt(uintptr(end), command, value); err != nil {
			return fmt.Errorf("tie the task to the keeper: %w", err)
		}
	}
	return nil
}

func (w *tripwire) aim(group int) {
	if w != nil {
		_ = w.set(unix.F_SETOWN, -group) // fails only if the group is gone
	}
}

// trip kills the group now.
func (w *tripwire) trip() {
	if w != nil {
		for _, end := range w.ends {
			unix.Close(end)
		}
		w.ends = nil
	}
}
