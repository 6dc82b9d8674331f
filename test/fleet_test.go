package test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// startFleet runs one server, and an agent for each list of flags.
func startFleet(t testing.TB, agents ...[]string) *harness.Cluster {
	t.Helper()
	c := harness.New(t, 1)
	for _, flags := range agents {
		ownHost(c.NewAgent(flags...))
	}
	c.StartAll()
	return c
}

// ownHost gives a member a loopback address to itself, so that its tasks' ports meet no other test's.
func ownHost(m *harness.Member) *harness.Member {
	_, port, _ := net.SplitHostPort(m.Address)
	m.Address = fmt.Sprintf("127.%d.%d.%d:%s", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250), port)
	return m
}

func hostOf(m *harness.Member) string {
	host, _, _ := net.SplitHostPort(m.Address)
	return host
}

// launchAs is Member.Launch with a command that edit may change.
func launchAs(t *testing.T, m *harness.Member, edit func(*exec.Cmd)) {
	t.Helper()
	cmd := harness.Command(slices.Concat(m.Args, []string{"--name", m.Name, "--data-dir", m.DataDir, "--bind", m.Address, "--join", strings.Join(m.Join, ",")})...)
	edit(cmd)
	m.Process = harness.Spawn(t, cmd)
}

// script is the fields of a workload that runs a shell script, in which berth expands nothing.
func script(text string) string {
	return fmt.Sprintf("command: [sh, run.sh]\n  files: {run.sh: %q}", text)
}

// untilFile is shell that waits for a file of the cluster's directory.
func untilFile(c *harness.Cluster, name string) string {
	return fmt.Sprintf("until [ -e %s/%s ]; do sleep 0.05; done", c.Dir, name)
}

// awaitLines waits until tasks have written at least count lines to a file of the cluster's directory.
func awaitLines(t *testing.T, c *harness.Cluster, name string, count int) (lines []string) {
	t.Helper()
	harness.Await(t, fmt.Sprintf("%d lines in %s", count, name), func() error {
		text, err := os.ReadFile(filepath.Join(c.Dir, name))
		lines = strings.Split(string(text), "\n")
		if lines = lines[:len(lines)-1]; err == nil && len(lines) < count {
			return fmt.Errorf("it has %q", lines)
		}
		return err
	})
	return lines
}

// sharedFile makes an empty file to which tasks of any user can append.
func sharedFile(t *testing.T, c *harness.Cluster, name string) string {
	t.Helper()
	path := c.WriteFile(name, "")
	harness.Must(t, os.Chmod(path, 0o666))
	return path
}

// awaitSaying repeats a berth command until its output matches every pattern.
func awaitSaying(t *testing.T, c *harness.Cluster, command string, patterns ...string) {
	t.Helper()
	harness.Await(t, "berth "+command, func() error {
		p := c.Spawn("", strings.Fields(command)...)
		p.Wait()
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(p.Output()) {
				return fmt.Errorf("no %q in\n%s", pattern, p.Output())
			}
		}
		return nil
	})
}

func tasksOf(t *testing.T, c *harness.Cluster, workload string) []api.Task {
	t.Helper()
	list, err := c.Client.List[api.Task](t.Context(), "default", client.OfWorkload(workload))
	harness.Must(t, err)
	return list.Items
}

// awaitTask waits until one of a workload's tasks satisfies ok.
func awaitTask(t *testing.T, c *harness.Cluster, workload string, ok func(api.Task) bool) (task api.Task) {
	t.Helper()
	harness.Await(t, "a task of "+workload, func() error {
		tasks := tasksOf(t, c, workload)
		i := slices.IndexFunc(tasks, ok)
		if i < 0 {
			return fmt.Errorf("they are %+v", tasks)
		}
		task = tasks[i]
		return nil
	})
	return task
}

func finished(task api.Task) bool { return task.Status.FinishedAt != nil }

func awaitSucceeded(c *harness.Cluster, workload string, count int32) {
	c.AwaitObject(workload, func(w *api.Workload) bool { return w.Status.Succeeded == count })
}

// remove deletes workloads, and waits until their room is free.
func remove(c *harness.Cluster, workloads ...string) {
	c.Run(append([]string{"delete", "--wait", "workload"}, workloads...)...)
}

func requireEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}
