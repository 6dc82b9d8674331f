package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// processes is a set of child servers, each logging to <dir>/<name>.log.
type processes struct {
	dir  string
	cmds map[string]*exec.Cmd
}

func newProcesses(dir string) *processes {
	return &processes{dir: dir, cmds: map[string]*exec.Cmd{}}
}

// spawn starts a binary from PATH. The child inherits no other variable, so
// no ambient address, proxy or credential can redirect it.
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
	cmd := exec.Command(binary, args...)
	cmd.Dir = p.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.dir}
	cmd.Stdout, cmd.Stderr = log, log
	if onLine != nil {
		output, input, err := os.Pipe()
		if err != nil {
			return err
		}
		defer input.Close()
		cmd.Stdout = input
		go func() {
			defer output.Close()
			for lines := bufio.NewScanner(output); lines.Scan(); {
				onLine(lines.Text())
			}
		}()
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmds[name] = cmd
	return nil
}

func (p *processes) kill(name string) {
	cmd := p.cmds[name]
	delete(p.cmds, name)
	_ = cmd.Process.Kill() // it may have ended already
	_ = cmd.Wait()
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
