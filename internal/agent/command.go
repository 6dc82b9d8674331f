package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/agent/artifact"
	"berth.dev/berth/internal/keeper"
)

var errNotInPath = errors.New("no such executable in the task's PATH")

// command describes a process of a task: its program, or its probe.
func (a *agent) command(o *order, layout keeper.Layout, attempt uint32, user *keeper.User, words []string) (*keeper.Command, error) {
	if len(words) == 0 {
		return nil, errors.New("the spec has no command")
	}
	var texts expansion
	env := texts.environment(o, layout, host{a.config.Name, a.link.Address(), a.machine.VisibleGPUs(o.binding().GPUs)}, attempt)
	command := &keeper.Command{
		Attempt: attempt, User: user, Dir: cmp.Or(o.spec.WorkingDir, homeDir(layout, o.ID)),
		MilliCPU: o.spec.Resources.CPU.Milli(), Memory: o.spec.Resources.Memory.Value(),
		StopSignal: unix.SignalNum(o.spec.Stop.SignalName()), Grace: o.spec.Stop.GracePeriod(),
	}
	for _, port := range o.binding().Ports {
		command.LowPorts = command.LowPorts || port < 1024
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		command.Env = append(command.Env, name+"="+env[name])
	}
	for _, word := range words {
		command.Args = append(command.Args, texts.argument(word, env))
	}
	if texts.tooLong() {
		return nil, fmt.Errorf("cannot run %s: its arguments and variables expand to over %s", words[0], api.Bytes(maxExpansion))
	}
	if dir := o.spec.WorkingDir; dir != "" {
		if info, err := os.Stat(dir); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("workingDir: %s is not a directory on this node", dir)
		}
		if err := mayExecute(user, dir); err != nil {
			return nil, fmt.Errorf("workingDir: the task's user cannot enter %s: %w", dir, err)
		}
	}
	var err error
	if command.Args[0] == "berth" {
		if command.Path, err = a.binary.path(layout.Bin()); err != nil {
			return nil, refuse("FilesNotWritten", "copy berth for the task: %v", err)
		}
	} else if command.Path = lookPath(command.Args[0], env["PATH"], command.Dir); command.Path == "" {
		if strings.Contains(words[0], " ") {
			return nil, fmt.Errorf("cannot run %s: %w; no shell runs, so give each argument as an item of its own", words[0], errNotInPath)
		}
		return nil, fmt.Errorf("cannot run %s: %w", words[0], errNotInPath)
	}
	return command, nil
}

func programPath(command *keeper.Command) string {
	if filepath.IsAbs(command.Path) {
		return command.Path
	}
	return command.Dir + "/" + command.Path
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// cannotRun names the program before expansion, which could bring in a Secret.
func (t *template) cannotRun(cause string) string {
	text := fmt.Sprintf("cannot run %s: %s", t.spec.Command[0], cause)
	if t.spec.Artifact != nil && cause == unix.ENOENT.Error() {
		if name, packed := artifact.LeftPacked(t.spec.Artifact); packed {
			text += fmt.Sprintf("; %s was left packed, since berth unpacks only tar, gzipped tar and zip", name)
		}
	}
	return text
}

// lookPath is exec.LookPath for another process's PATH and directory.
func lookPath(program, path, workingDir string) string {
	if strings.Contains(program, "/") {
		return program
	}
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(workingDir, dir)
		}
		if candidate := filepath.Join(dir, program); isProgram(candidate) {
			return candidate
		}
	}
	return ""
}

// binaryCopy is the agent's own program, where tasks can run it. The original may be private, replaced or deleted.
type binaryCopy struct {
	mu      sync.Mutex
	current bool
}

func (b *binaryCopy) path(dir string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	path := filepath.Join(dir, "berth")
	if _, err := os.Stat(path); err == nil && b.current {
		return path, nil
	}
	if err := copySelf(path + ".new"); err != nil {
		return "", err
	}
	err := os.Rename(path+".new", path)
	b.current = err == nil
	return path, err
}

func copySelf(path string) error {
	// A child forked now would hold the copy open for writing, and so keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, self)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}
