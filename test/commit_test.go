package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth.dev/berth/test/harness"
)

func TestCommitsAndDrains(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 3)
	c.NewAgent("--label", "host=n1")
	c.NewAgent("--label", "host=n2")
	c.StartAll()
	c.Subtest(t, "a commit that cannot work touches nothing", hopelessCommitsTouchNothing)
	c.Subtest(t, "a timeout leaves a commit, and its deadline or an abort ends it", onlyDeadlineOrAbortEndsACommit)
	c.Subtest(t, "only force stops a task that has nowhere to go", onlyForceStopsATask)
	c.Subtest(t, "a commit is made again when the leader dies", commitOutlastsTheLeader)
}

func spawnCommit(c *harness.Cluster, flags string, documents ...string) *harness.Process {
	return c.Spawn(strings.Join(documents, "\n---\n"), strings.Fields("commit -f - "+flags)...)
}

func hopelessCommitsTouchNothing(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Sleeper("web", 2))
	before, history := c.AwaitProcesses("web", 2), c.Run("history")
	update, onN2 := harness.Sleeper("web", 2, "env: {V: b}"), "placement: {nodeSelector: host=n2}"
	empty := httptest.NewServer(http.NotFoundHandler())
	defer empty.Close()
	for lack, manifest := range map[string]string{
		"no-such-program": harness.Workload("needy", "command: [no-such-program]", onN2),
		"404":             harness.Sleeper("needy", 1, fmt.Sprintf("artifact: {url: %q, sha256: %s}", empty.URL+"/app", strings.Repeat("a", 64)), onN2),
	} {
		exitsWith(t, spawnCommit(c, "", update, manifest), 1, "Refused", "on node n2, needy: ", lack, "No workload was changed")
	}
	exitsWith(t, spawnCommit(c, "", update, harness.Sleeper("big", 1, "resources: {memory: 1Pi}")), 1, "Unplaceable", "workload big", "memory")

	dir := t.TempDir()
	for i := range 10 {
		manifest := map[int]string{0: update, 4: harness.Sleeper("bad", -1)}[i]
		if manifest == "" {
			manifest = harness.Sleeper(fmt.Sprint("w", i), 1)
		}
		harness.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".yaml")), []byte(manifest), 0o600))
	}
	exitsWith(t, c.Spawn("", "commit", "-f", dir), 1, "4.yaml", "spec.replicas")

	requireUndisturbed(t, c, "", before)
	requireEqual(t, "the history", c.Run("history"), history)
	c.Run("revert", "0")
	c.AwaitProcesses("", 0)
	c.Run("audit")
}

func onlyDeadlineOrAbortEndsACommit(t *testing.T, c *harness.Cluster) {
	deaf := func(version string) string {
		return harness.Workload("deaf", `command: [sleep, "600"]`, "env: {V: "+version+"}", "update: {strategy: Cutover, minReady: 0s}")
	}
	c.Commit(deaf("a"))
	before := c.AwaitProcesses("deaf", 1)
	waiting := spawnCommit(c, "--name stuck", deaf("b"))
	waiting.AwaitOutput("Quiescing: waiting for the tasks of deaf")
	exitsWith(t, spawnCommit(c, "--name stuck --timeout 500ms", deaf("b")), 3, "--name stuck")
	exitsWith(t, spawnCommit(c, "--name stuck", deaf("c")), 1, "another plan")
	c.Run("abort", "stuck")
	exitsWith(t, waiting, 1, "Requested")
	exitsWith(t, spawnCommit(c, "--deadline 1s", deaf("b")), 1, "Deadline")
	awaitSaying(t, c, "get workload deaf", "1/1")
	requireUndisturbed(t, c, "deaf", before)
	c.Run("commit", "--prune", "--empty")
	c.AwaitProcesses("", 0)
}

func onlyForceStopsATask(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Sleeper("pinned", 1, "placement: {nodeSelector: host=n1}"),
		harness.Sleeper("free", 1, "placement: {prefer: [{nodeSelector: host=n1, weight: 100}]}"))
	pinned := c.AwaitProcesses("pinned", 1)
	exitsWith(t, c.Spawn("", "drain", "n1", "--dry-run"), 1, "move from n1 to n2", "pinned: no node fits")
	blocked := c.Spawn("", "drain", "n1")
	blocked.AwaitOutput("waiting: pinned: no node fits.*selector")
	blocked.Kill()
	c.AwaitProcesses("free", 1, "n1")
	exitsWith(t, c.Spawn("", "drain", "n1", "--deadline", "500ms"), 1, "pinned: no node fits", "stays cordoned")
	requireUndisturbed(t, c, "pinned", pinned)
	c.Run("drain", "n1", "--force")
	requireEqual(t, "processes on the node", harness.PerNode(c.Processes(""))["n1"], 0)
	c.Run("uncordon", "n1")
	c.AwaitProcesses("pinned", 1)
}

func commitOutlastsTheLeader(t *testing.T, c *harness.Cluster) {
	leader := c.Leader()
	c.Agents[0].Freeze()
	commit := spawnCommit(c, "", harness.Sleeper("pinned", 1, "env: {V: b}"))
	commit.AwaitOutput("Preparing")
	leader.Kill()
	c.Agents[0].Thaw()
	exitsWith(t, commit, 0, "LeaderChanged", "Trying again", "Active")
}
