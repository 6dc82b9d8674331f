package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

func exitsWith(t *testing.T, command *harness.Process, code int, texts ...string) {
	t.Helper()
	if got := command.Wait(); got != code {
		t.Errorf("%s: exit code %d, want %d\n%s", command, got, code, command.Output())
	}
	for _, text := range texts {
		if !strings.Contains(command.Output(), text) {
			t.Errorf("%s: no %q in\n%s", command, text, command.Output())
		}
	}
}

func TestRunCommand(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	run := c.Spawn("", "run", "-e", "WHO=world", "--", "sh", "-c", "echo hello $WHO; exit 7")
	if exitsWith(t, run, 7); run.Stdout() != "hello world\n" {
		t.Errorf("printed %q", run.Stdout())
	}
	exitsWith(t, c.Spawn("", "run", "no-such-program"), 1, "no-such-program")

	c.Apply(harness.Workload("nightly", "mode: Batch", "replicas: 2", "command: [echo, part $(BERTH_INDEX)]", "schedule: {cron: '@daily', suspend: true}"))
	exitsWith(t, c.Spawn("", "run", "--from", "nightly"), 0, "] part 0\n", "] part 1\n")

	run = c.Spawn("", "run", "--gpu", "1000", "true")
	run.AwaitOutput("waiting: ")
	run.Signal(syscall.SIGINT)
	exitsWith(t, run, 130)

	run = c.Spawn("", "run", "--name", "long", "sh", "-c", "echo started; exec sleep 600")
	run.AwaitOutput("started")
	run.Signal(syscall.SIGINT)
	exitsWith(t, run, 130)
	c.AwaitProcesses("long", 0)

	piped := harness.Command()
	piped.Path, piped.Args = "/bin/sh", []string{"sh", "-c", `"$0" --kubeconfig "$1" run yes | head -n 1`, harness.Binary, c.Kubeconfig}
	exitsWith(t, harness.Spawn(t, piped), 0, "y\n")
	if left := c.Run("get", "workloads", "-o", "name"); left != "workload/nightly\n" {
		t.Errorf("left behind: %s", left)
	}
}

func TestRunOutlastsTheLeader(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 1)
	script := fmt.Sprintf("seq 1 3; until [ -e %s/go ]; do sleep 0.05; done; seq 4 6; exit 5", c.Dir)
	run := c.Spawn("", "run", "sh", "-c", script)
	run.AwaitOutput("3\n")
	run.Signal(syscall.SIGPIPE) // as a write to a lost server raises
	c.Leader().Kill()
	c.WriteFile("go", "")
	if exitsWith(t, run, 5); run.Stdout() != "1\n2\n3\n4\n5\n6\n" {
		t.Errorf("printed %q\n%s", run.Stdout(), run.Stderr())
	}
}

func TestCommitCommandSaysWhyAReleaseFails(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	c.Commit(harness.Sleeper("web", 1))
	serving := c.AwaitProcesses("web", 1)[0].PID
	commit := func(fields ...string) *harness.Process {
		return c.Spawn(harness.Workload("web", fields...), "commit", "-f", "-")
	}
	for range 2 { // the second time changes nothing, and must say the same
		crashing := commit("command: [sh, -c, 'echo bad config; exit 3']", "restart: {backoff: {first: 50ms}}")
		exitsWith(t, crashing, 1, "crashed", "| bad config", "is committed")
	}
	exitsWith(t, commit("command: [no-such-program]"), 1, "no-such-program", "No workload was changed")
	exitsWith(t, commit("command: [sleep, 600]", "user: somebody"), 1, "--allow-user")
	exitsWith(t, commit("command: [sleep, 600]", "resources: {cpu: 100000}"), 1, "Unplaceable", "No workload was changed")
	if now := c.AwaitProcesses("web", 1)[0].PID; now != serving {
		t.Errorf("the old task, process %d, gave way to %d", serving, now)
	}
	exitsWith(t, c.Spawn("", "drain", "n1", "--deadline", "2s"), 1, "web", "stays cordoned")
}

func TestLogsAndEndpointsFollowARestart(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	c.Commit(harness.Workload("web", "command: [sh, -c, 'echo on $PORT_HTTP; exec sleep 600']", "resources: {ports: [{name: http}]}", "update: {minReady: 0s}"))
	logs, endpoints := c.Spawn("", "logs", "-f", "web"), c.Spawn("", "endpoints", "-w", "web")
	first := logs.AwaitOutput(`on (\d+)\n`)[1]
	endpoints.AwaitOutput(":" + first + "\n")

	c.Run("restart", "web")
	second := logs.AwaitOutput(`\] on (\d+)\n`)[1]
	endpoints.AwaitOutput(fmt.Sprintf(`\n[^ \n]+:%s\n$`, second))
	if strings.Contains(endpoints.Stdout(), "\n\n") {
		t.Errorf("a rolling restart emptied the endpoints:\n%s", endpoints.Stdout())
	}
	endpoints.Stop()
	c.Run("delete", "workload", "web", "--wait")
	if left := c.Processes("web"); len(left) > 0 {
		t.Errorf("delete --wait returned before %v had stopped", harness.PIDs(left))
	}
	exitsWith(t, logs, 0)
}
