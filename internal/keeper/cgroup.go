package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	cpuPeriodMicros   = 100_000
	minCPUQuotaMicros = 1000 // the kernel's least
)

// cgroups is the node's own cgroup v2 directory, with a child for each process that the keeper starts.
// Its methods accept nil, which stands for a host where the keeper can make none.
type cgroups struct {
	dir         string
	controllers []string
}

func openCgroups(name string) *cgroups {
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(mount, &stat) != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC || os.Geteuid() != 0 {
			continue
		}
		c := &cgroups{dir: filepath.Join(mount, name)}
		if err := os.Mkdir(c.dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil
		}
		if _, err := os.Stat(filepath.Join(c.dir, "cgroup.kill")); err != nil { // new in Linux 5.14
			c.remove()
			return nil
		}
		for _, controller := range []string{"cpu", "memory"} {
			if delegate(mount, controller) && delegate(c.dir, controller) {
				c.controllers = append(c.controllers, controller)
			}
		}
		return c
	}
	return nil
}

// delegate makes a controller available to the children of a cgroup, if the cgroup has it.
func delegate(dir, controller string) bool {
	available, _ := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	return slices.Contains(strings.Fields(string(available)), controller) &&
		cgroup(dir).set("cgroup.subtree_control", "+"+controller) == nil
}

// unenforced says why limits have no effect, or is empty.
func (c *cgroups) unenforced() string {
	switch {
	case c == nil:
		return "limits need root, Linux 5.14 and a writable cgroup v2 file system"
	case len(c.controllers) == 0:
		return "cgroup v2 offers neither the cpu nor the memory controller here"
	case len(c.controllers) == 1:
		return "of cpu and memory, cgroup v2 offers only the " + c.controllers[0] + " controller here"
	}
	return ""
}

// create makes a cgroup with the command's limits, and opens it.
func (c *cgroups) create(name string, command *Command) (group cgroup, fd int, err error) {
	group = cgroup(filepath.Join(c.dir, name))
	if err := os.Mkdir(string(group), 0o755); err != nil {
		return "", 0, err
	}
	if err := group.limit(c.controllers, command); err != nil {
		return group, 0, err
	}
	if fd, err = unix.Open(string(group), unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return group, 0, fmt.Errorf("open %s: %w", group, err)
	}
	return group, fd, nil
}

// empty kills every task, and reports whether all are gone.
func (c *cgroups) empty() bool { return c == nil || cgroup(c.dir).removeChildren() }

func (c *cgroups) remove() {
	if c != nil {
		cgroup(c.dir).remove()
	}
}

// cgroup is the directory of one cgroup, or empty for none.
type cgroup string

func (g cgroup) set(file, value string) error {
	f, err := os.OpenFile(filepath.Join(string(g), file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func (g cgroup) limit(controllers []string, command *Command) error {
	var errs []error
	if command.MilliCPU > 0 && slices.Contains(controllers, "cpu") {
		quota := max(command.MilliCPU*cpuPeriodMicros/1000, minCPUQuotaMicros)
		errs = append(errs, g.set("cpu.max", fmt.Sprint(quota, cpuPeriodMicros)))
	}
	if command.Memory > 0 && slices.Contains(controllers, "memory") {
		errs = append(errs, g.set("memory.max", strconv.FormatInt(command.Memory, 10)), g.set("memory.oom.group", "1"))
		// The file is missing where the kernel does not account for swap.
		if err := g.set("memory.swap.max", "0"); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (g cgroup) ranOutOfMemory() bool {
	if g == "" {
		return false
	}
	events, _ := os.ReadFile(filepath.Join(string(g), "memory.events"))
	_, count, found := strings.Cut(string(events), "\noom_kill ")
	return found && !strings.HasPrefix(count, "0")
}

func (g cgroup) kill() {
	if g != "" {
		_ = g.set("cgroup.kill", "1") // whatever survives keeps the directory busy
	}
}

// remove kills the cgroup's processes, and reports whether they and it are gone.
func (g cgroup) remove() bool {
	if g == "" {
		return true
	}
	if err := unix.Rmdir(string(g)); err == nil || errors.Is(err, unix.ENOENT) {
		return true
	}
	g.kill()
	return g.removeChildren() && unix.Rmdir(string(g)) == nil
}

func (g cgroup) removeChildren() bool {
	entries, err := os.ReadDir(string(g))
	removed := err == nil
	for _, entry := range entries {
		if entry.IsDir() && !cgroup(filepath.Join(string(g), entry.Name())).remove() {
			removed = false
		}
	}
	return removed
}
