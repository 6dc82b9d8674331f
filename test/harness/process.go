package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|http2?: panic serving`)

// Process is one run of a program.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// Command prepares a run of berth, which sees none of the test's own BERTH_* variables.
func Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BERTH_") })
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	// It must not outlive a test binary that times out.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Spawn starts a command, which is killed when the test ends.
func Spawn(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := spawn(t, cmd)
	t.Cleanup(func() {
		if p.Running() && t.Failed() {
			t.Logf("%s was still running:\n%s", p, p.Output())
		}
		p.Kill()
	})
	return p
}

func spawn(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, 5*time.Second
	Must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Wait reads the exit code.
		if crashReport.MatchString(p.Stderr()) {
			t.Errorf("%s crashed or raced:\n%s", p, p.Stderr())
		}
	}()
	return p
}

func (p *Process) String() string { return "berth " + strings.Join(p.cmd.Args[1:], " ") }

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is what the process has written there so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has written there so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output is Stdout and then Stderr.
func (p *Process) Output() string { return p.Stdout() + p.Stderr() }

// Running is false once the process has exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		Must(p.t, err)
	}
}

// Wait returns the exit code, which is -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT)
		p.t.Errorf("%s did not exit", p)
		select {
		case <-p.exited:
		case <-time.After(time.Second):
		}
		p.t.Fatal(p.Output())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop sends SIGTERM, and requires exit code 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 {
		p.t.Fatalf("%s exited with %d after SIGTERM:\n%s", p, code, p.Output())
	}
}

// Freeze stops the process until Thaw, with its connections left open.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// AwaitOutput waits until Output matches a regular expression, and returns the match and its groups.
func (p *Process) AwaitOutput(pattern string) (match []string) {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	Await(p.t, fmt.Sprintf("%s to print %q", p, pattern), func() error {
		running := p.Running()
		if match = expression.FindStringSubmatch(p.Output()); match != nil {
			return nil
		}
		if !running {
			p.t.Fatalf("%s exited without printing %q:\n%s", p, pattern, p.Output())
		}
		return fmt.Errorf("it printed:\n%s", p.Output())
	})
	return match
}

// output can be read while a process writes it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
