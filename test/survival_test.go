package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// installBerth puts a new copy of the binary at path, as a package manager would.
func installBerth(t *testing.T, path string) {
	t.Helper()
	if output, err := exec.Command("install", harness.Binary, path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestTasksOutliveAKilledAndAnUpgradedAgent(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	c.StartAll()
	agent, binary := ownHost(c.NewAgent()), filepath.Join(c.Dir, "berth")
	upgradeAndStart := func() {
		installBerth(t, binary)
		launchAs(t, agent, func(cmd *exec.Cmd) { cmd.Path = binary })
	}
	upgradeAndStart()
	c.AwaitLiveness(agent.Name, api.Alive)
	c.Commit(readExample(t, "hello.yaml"))
	serving := c.AwaitProcesses("hello", 3)
	endpoints := c.Spawn("", "endpoints", "hello", "-w")
	addresses := endpoints.AwaitOutput(`.+\n`)[0]

	for i, end := range []func(*harness.Process){(*harness.Process).Kill, (*harness.Process).Stop} {
		name := fmt.Sprint("job", i)
		job := c.Spawn("", "run", "--name", name, "sh", "-c", "echo before; "+untilFile(c, name)+"; seq 20000; exit 9")
		job.AwaitOutput("before\n")
		end(agent.Process)
		c.WriteFile(name, "")
		c.AwaitProcesses(name, 0)

		upgradeAndStart()
		var want strings.Builder
		for n := range 20000 {
			fmt.Fprintln(&want, n+1)
		}
		if code := job.Wait(); code != 9 || job.Stdout() != "before\n"+want.String() {
			t.Errorf("%s exited with %d after %d bytes, want 9 after %d\n%s", name, code, len(job.Stdout()), 7+want.Len(), job.Stderr())
		}
		requireUndisturbed(t, c, "hello", serving)
	}
	exitsWith(t, c.Spawn("", "run", "berth", "version"), 0)
	requireEqual(t, "the endpoints throughout", endpoints.Stdout(), addresses)
}

func TestARebootRepeatsOnlyUnfinishedWork(t *testing.T) {
	t.Parallel()
	c := startFleet(t, nil)
	agent, runs := c.Agents[0], sharedFile(t, c, "runs")
	job := func(name, then string) string {
		return harness.Workload(name, "mode: Batch", script("echo $BERTH_WORKLOAD >>"+runs+"; echo output of $BERTH_WORKLOAD; "+then))
	}
	c.Commit(job("reported", "true"), job("unreported", untilFile(c, "end")), job("interrupted", untilFile(c, "rebooted")), harness.Sleeper("web", 1))
	awaitLines(t, c, "runs", 3)
	awaitSucceeded(c, "reported", 1)
	before := c.AwaitProcesses("web", 1)[0].PID

	// With no agent, only the keeper sees this job end.
	agent.Kill()
	journal := directoryText(t, filepath.Join(agent.DataDir, "keeper"))
	c.WriteFile("end", "")
	c.AwaitProcesses("unreported", 0)
	harness.Await(t, "the keeper to record the exit", func() error {
		if directoryText(t, filepath.Join(agent.DataDir, "keeper")) == journal {
			return os.ErrNotExist
		}
		return nil
	})
	agent.PowerOff()
	c.WriteFile("rebooted", "")
	agent.Start()

	awaitSucceeded(c, "unreported", 1)
	awaitSucceeded(c, "interrupted", 1)
	if c.AwaitProcesses("web", 1)[0].PID == before {
		t.Fatal("the reboot left web's process running")
	}
	requireEqual(t, "the runs", strings.Join(slices.Sorted(slices.Values(awaitLines(t, c, "runs", 4))), " "), "interrupted interrupted reported unreported")
	requireEqual(t, "the log from before the reboot", c.Run("logs", "reported"), "output of reported\n")
}

func TestSchedulesAndLogsCrossAChangeOfLeader(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 1)
	c.Subtest(t, "logs come through a follower, also after the end", func(t *testing.T, c *harness.Cluster) {
		via := "--kubeconfig=" + c.Followers()[0].Kubeconfig()
		c.Commit(harness.Workload("job", "mode: Batch", "restart: {policy: OnFailure, backoff: {first: 10ms}}",
			script("echo attempt $BERTH_ATTEMPT; "+untilFile(c, "go")+"; echo trouble >&2; [ $BERTH_ATTEMPT = 2 ]")))
		follow := c.Spawn("", "logs", via, "-f", "job")
		follow.AwaitOutput("attempt 1\n")
		c.WriteFile("go", "")
		exitsWith(t, follow, 0)
		requireEqual(t, "followed", follow.Stdout(), "attempt 1\ntrouble\nattempt 2\ntrouble\n")
		task := awaitTask(t, c, "job", finished)
		requireEqual(t, "the latest attempt", c.Run("logs", via, task.Name), "attempt 2\ntrouble\n")
		requireEqual(t, "the one before", c.Run("logs", via, "--previous", "job"), "attempt 1\ntrouble\n")
	})

	// Each time that is due must have one run, wherever among them the leader is lost.
	ticks := sharedFile(t, c, "ticks")
	c.Commit(harness.Workload("tick", "mode: Batch", "schedule: {cron: '@every 2s'}", script("echo $BERTH_TASK >>"+ticks)))
	dueTimes := watchDueTimes(t, c, "tick")
	awaitLines(t, c, "ticks", 1)
	c.Leader().Kill()
	awaitLines(t, c, "ticks", 3)
	_, err := c.Client.Patch[api.Workload](t.Context(), "", "tick", types.MergePatchType, []byte(`{"spec":{"schedule":{"suspend":true}}}`))
	harness.Must(t, err)
	awaitSucceeded(c, "tick", 1)
	due := dueTimes()
	if runs := awaitLines(t, c, "ticks", len(due)); len(runs) != len(due) || !slices.IsSortedFunc(due, time.Time.Compare) {
		t.Errorf("the times %v had the runs %q", due, runs)
	}
}

// watchDueTimes begins to collect the times of a workload's runs. The result ends that once the schedule is suspended.
func watchDueTimes(t *testing.T, c *harness.Cluster, workload string) func() []time.Time {
	result := make(chan []time.Time, 1)
	go func() {
		var due []time.Time
		for event, err := range c.Client.Watch[api.Workload](t.Context(), "default", client.Named(workload)) {
			if err != nil {
				break
			} else if event.Type == client.Synced {
				continue
			}
			if last := event.Object.Status.LastScheduleTime; last != nil {
				due = append(due, last.Time)
			}
			if event.Object.Spec.Schedule.Suspend {
				break
			}
		}
		result <- slices.CompactFunc(due, time.Time.Equal)
	}()
	return func() []time.Time { return <-result }
}

// directoryText is the contents of every regular file under dir.
func directoryText(t *testing.T, dir string) string {
	t.Helper()
	var text strings.Builder
	harness.Must(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			text.Write(data)
		}
		if os.IsNotExist(err) && path != dir {
			return nil
		}
		return err
	}))
	return text.String()
}
