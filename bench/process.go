package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processes is a set of child servers, each logging to <dir>/<name>.log.
type processes struct {
	dir  string
	cmds map[string]*exec.Cmd
	// ownMounts gives later children a mount namespace, so that what they mount goes with them.
	ownMounts bool
}

func newProcesses(dir string) *processes {
	return &processes{dir: dir, cmds: map[string]*exec.Cmd{}}
}

// command runs a binary from PATH. The child inherits no other variable, so
// no ambient address, proxy or credential can redirect it.
func (p *processes) command(ctx context.Context, binary string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir = p.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if p.ownMounts {
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	return cmd
}

// spawn starts a command, which lives until it is killed.
func (p *processes) spawn(name, binary string, args ...string) error {
	return p.spawnReading(name, nil, binary, args...)
}

// spawnReading is spawn, with each line of standard output given to onLine unless that is nil.
func (p *processes) spawnReading(name string, onLine func(string), binary string, args ...string) error {
	log, err := os.Create(filepath.Join(p.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.command(context.Background(), binary, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if onLine != nil {
		output, input, err := os.Pipe()
		if err != nil {
			return err
		}
		defer input.Close()
		cmd.Stdout = input
		go readLines(output, onLine)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmds[name] = cmd
	return nil
}

func readLines(from *os.File, onLine func(string)) {
	defer from.Close()
	for lines := bufio.NewScanner(from); lines.Scan(); {
		onLine(lines.Text())
	}
}

func (p *processes) kill(name string) {
	cmd := p.cmds[name]
	delete(p.cmds, name)
	for _, child := range childrenOf(cmd.Process.Pid) { // an agent's helpers would outlive it
		if handle, err := unix.PidfdOpen(child, 0); err == nil {
			defer terminate(handle)
		}
	}
	_ = cmd.Process.Kill() // it may have ended already
	_ = cmd.Wait()
}

// terminate asks a process to end, gives it some time to clean up, and closes its handle.
func terminate(pidfd int) {
	const patienceMillis = 5000
	defer unix.Close(pidfd)
	if unix.PidfdSendSignal(pidfd, unix.SIGTERM, nil, 0) == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, patienceMillis) // at worst, files are left
	}
}

// signal forgets a process that it kills.
func (p *processes) signal(name string, signal syscall.Signal) {
	if signal == syscall.SIGKILL {
		p.kill(name)
	} else {
		_ = p.cmds[name].Process.Signal(signal) // it may have ended already
	}
}

func (p *processes) killAll() {
	for name := range p.cmds {
		p.kill(name)
	}
}

func (p *processes) cpuTime() (total time.Duration) {
	for _, cmd := range p.cmds {
		total += processCPU(cmd.Process.Pid)
	}
	return total
}

func (p *processes) peakRSS() (highest float64) {
	for _, cmd := range p.cmds {
		highest = max(highest, processPeakRSS(cmd.Process.Pid))
	}
	return highest
}

// rss gives resident MiB by process name, marking the leader's.
func (p *processes) rss(leader string) map[string]float64 {
	out := map[string]float64{}
	for name, cmd := range p.cmds {
		if name == leader {
			name += "-leader"
		}
		out[name] = processRSS(cmd.Process.Pid)
	}
	return out
}

func (p *processes) writeFile(name, content string) error {
	return os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600)
}

// freePorts returns n distinct loopback ports that were free a moment ago.
func freePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		l, err := net.Listen("tcp", loopback(0))
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports[i] = l.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
