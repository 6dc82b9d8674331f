package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Running is a live process of this machine.
type Running struct {
	PID, Parent int
	Args        []string
	// Env is empty for another user's process, unless the test runs as root.
	Env map[string]string
}

// Node is the node of a task's process.
func (r Running) Node() string { return r.Env["BERTH_NODE"] }

// mentions says whether the command line or a variable of the process names dir, or something in it.
func (r Running) mentions(dir string) bool {
	within := func(text string) bool { return strings.HasSuffix(text, dir) || strings.Contains(text, dir+"/") }
	return slices.ContainsFunc(r.Args, within) || r.Env["BERTH_TASK"] != "" && within(r.Env["HOME"])
}

// ProcessesIn lists the members, keepers and tasks whose data directories are in dir, by PID.
func ProcessesIn(dir string) []Running {
	return findProcesses(func(r Running) bool { return r.mentions(dir) })
}

func findProcesses(match func(Running) bool) (found []Running) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		// A process may end at any point here, and a zombie has no command line.
		read := func(name string) string {
			data, _ := os.ReadFile(filepath.Join(dir, name))
			return strings.TrimSuffix(string(data), "\x00")
		}
		commandLine := read("cmdline")
		if commandLine == "" {
			continue
		}
		r := Running{Args: strings.Split(commandLine, "\x00"), Env: map[string]string{}}
		r.PID, _ = strconv.Atoi(filepath.Base(dir))
		_, stat, _ := strings.CutLast(read("stat"), ") ")
		var state string
		_, _ = fmt.Sscan(stat, &state, &r.Parent)
		for variable := range strings.SplitSeq(read("environ"), "\x00") {
			name, value, _ := strings.Cut(variable, "=")
			r.Env[name] = value
		}
		if match(r) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b Running) int { return a.PID - b.PID })
	return found
}

func killAll(t testing.TB, match func(Running) bool) {
	t.Helper()
	Await(t, "processes to die", func() error {
		left := findProcesses(match)
		for _, r := range left {
			_ = syscall.Kill(r.PID, syscall.SIGKILL)
		}
		return none(left)
	})
}

func none(processes []Running) error {
	if len(processes) == 0 {
		return nil
	}
	return fmt.Errorf("%d are left, among them %d %q", len(processes), processes[0].PID, processes[0].Args)
}

// endKeepers gives the keepers in dir a moment to clean up after their tasks, and then kills what is left.
func endKeepers(t testing.TB, dir string) {
	t.Helper()
	for _, r := range ProcessesIn(dir) {
		signal := syscall.SIGKILL
		if slices.Contains(r.Args, "keeper") {
			signal = syscall.SIGTERM
		}
		_ = syscall.Kill(r.PID, signal)
	}
	for began := time.Now(); len(ProcessesIn(dir)) > 0 && time.Since(began) < 5*time.Second; {
		time.Sleep(minPause)
	}
	killAll(t, func(r Running) bool { return r.mentions(dir) })
}

// AwaitNoProcessesIn waits until ProcessesIn is empty.
func AwaitNoProcessesIn(t testing.TB, dir string) {
	t.Helper()
	Await(t, "every process to end", func() error { return none(ProcessesIn(dir)) })
}

// Processes lists the main process of each running task of a workload, or of all if it is empty, by PID.
// It asks the kernel and not the cluster.
func (c *Cluster) Processes(workload string) []Running {
	all := findProcesses(func(r Running) bool {
		return r.Env["BERTH_TASK"] != "" && r.mentions(c.Dir) && (workload == "" || r.Env["BERTH_WORKLOAD"] == workload)
	})
	return slices.DeleteFunc(slices.Clone(all), func(child Running) bool {
		return slices.ContainsFunc(all, func(r Running) bool { return r.PID == child.Parent })
	})
}

// AwaitProcesses waits until Processes has this length, and none of them is on the nodes given.
func (c *Cluster) AwaitProcesses(workload string, count int, notOn ...string) (found []Running) {
	c.t.Helper()
	Await(c.t, fmt.Sprintf("%d processes of %q, none on %q", count, workload, notOn), func() error {
		found = c.Processes(workload)
		if len(found) != count || slices.ContainsFunc(found, func(r Running) bool { return slices.Contains(notOn, r.Node()) }) {
			return fmt.Errorf("they are %v", PerNode(found))
		}
		return nil
	})
	return found
}

// PerNode counts task processes by node.
func PerNode(processes []Running) map[string]int {
	counts := map[string]int{}
	for _, r := range processes {
		counts[r.Node()]++
	}
	return counts
}

// PIDs are the ids of these processes.
func PIDs(processes []Running) (pids []int) {
	for _, r := range processes {
		pids = append(pids, r.PID)
	}
	return pids
}

// Sleeper is the manifest of a Service that does nothing and is ready at once.
// Each of fields is one more line of its spec, such as "placement: {maxPerNode: 1}".
func Sleeper(name string, replicas int, fields ...string) string {
	return Workload(name, append([]string{`command: [sleep, "600"]`, "update: {minReady: 0s}", fmt.Sprint("replicas: ", replicas)}, fields...)...)
}

// Workload is a manifest whose spec has these lines.
func Workload(name string, fields ...string) string {
	return fmt.Sprintf("apiVersion: berth.dev/v1\nkind: Workload\nmetadata: {name: %s}\nspec:\n  %s\n", name, strings.Join(fields, "\n  "))
}
