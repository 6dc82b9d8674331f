package test

import (
	"crypto/rand"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"berth.dev/berth/test/harness"
)

func fencingToken(t *testing.T, process harness.Running) uint64 {
	t.Helper()
	token, err := strconv.ParseUint(process.Env["BERTH_FENCING_TOKEN"], 10, 64)
	harness.Must(t, err)
	return token
}

func twoServersAreGoneForGood(t *testing.T, book *runbook) {
	c := harness.Start(t, 3, 1)
	c.Commit(harness.Sleeper("web", 2))
	running, before, survivor, lost := c.Processes("web"), c.AwaitQuorum(), c.Leader(), c.Followers()
	exitsWith(t, c.Spawn("", "recover", "--data-dir", survivor.DataDir), 1, "in use")
	lost[0].Kill()
	lost[1].Wipe()
	lost[1].Start() // It waits for a leader, and must follow into the new epoch.
	awaitWarning(t, survivor, "berth recover")
	awaitWarning(t, lost[1], "waits for a leader to add it")

	book.follow(t, c, "Recover from one server", survivor)
	c.Commit(harness.Sleeper("later", 1))
	exitsWith(t, lost[0].Launch(), 1, "recovered without this server")
	book.follow(t, c, "Reset a server", lost[0])
	requireVoters(t, c, 3)

	survivor.Kill()
	requireWorkloads(t, c.Client, "later", "web")
	requireUndisturbed(t, c, "web", running)
	after := c.AwaitQuorum()
	if token := fencingToken(t, c.Processes("later")[0]); after.ClusterID != before.ClusterID || after.Epoch == 0 || token>>21 != after.Epoch {
		t.Errorf("a new task has the token %d, and the status is %+v", token, after)
	}
}

func everyServerIsLost(t *testing.T, book *runbook) {
	c := harness.Start(t, 1, 0)
	old, password := c.Servers[0], rand.Text()
	node := c.AddAgent("--inventory", c.WriteFile("inventory.yaml", "capacity: 1"))
	c.Run("trust", node.Name, "pinned")
	c.Pipe(password, "secret", "create", "db", "--from-file", "password=-")
	c.Commit(harness.Sleeper("web", 2), harness.Sleeper("ended", 1))
	book.follow(t, c, "Take a backup", old)
	file := filepath.Join(c.Dir, "berth.backup")
	saved, err := os.ReadFile(file)
	harness.Must(t, err)
	if info, _ := os.Stat(file); info.Mode().Perm() != 0o600 || !strings.Contains(string(saved), "sleep") ||
		strings.Contains(string(saved), password) || strings.Contains(string(saved), base64.RawStdEncoding.EncodeToString([]byte(password))) {
		t.Errorf("the backup has mode %v, lacks the workloads, or shows the password", info.Mode())
	}

	remove(c, "ended")
	c.Commit(harness.Sleeper("unknown", 1, "resources: {capacity: 1}"))
	web, unknown := c.Processes("web"), c.Processes("unknown")
	old.Kill()
	node.Restart() // What it tells of its tasks must outlast the agent.

	fresh := []*harness.Member{c.NewServer("--expect", "3"), c.NewServer("--expect", "3"), c.NewServer("--expect", "3")}
	for _, server := range fresh {
		server.Join = []string{node.Address}
	}
	cut := c.WriteFile("cut.backup", string(saved[:len(saved)-1]))
	exitsWith(t, c.Spawn("", "restore", cut, "--data-dir", fresh[0].DataDir), 1, cut+" is damaged")
	exitsWith(t, c.Spawn("", "restore", file, "--data-dir", old.DataDir), 1, "restore into an empty directory")
	c.Kubeconfig, c.Client = fresh[0].Kubeconfig(), fresh[0].Client()
	book.follow(t, c, "Restore a backup", fresh[0])
	book.follow(t, c, "Restore a backup", fresh[1])
	book.follow(t, c, "Add a server", fresh[2])
	requireVoters(t, c, 3)
	requireWorkloads(t, c.Client, "ended", "web")
	exitsWith(t, old.Launch(), 1, "restored or recovered without this server")

	if again := c.AwaitProcesses("ended", 1)[0]; fencingToken(t, again) <= fencingToken(t, unknown[0]) {
		t.Errorf("a task that had ended runs again under the old token %d", fencingToken(t, again))
	}
	c.Apply(harness.Sleeper("next", 1, "resources: {capacity: 1}", "secretEnv: {PASSWORD: db/password}"))
	awaitSaying(t, c, "why next", `capacity\s+1 of 1`)
	awaitSaying(t, c, "status", "does not know: 1")
	requireUndisturbed(t, c, "unknown", unknown)
	if listed := book.follow(t, c, "After a restore or recovery", fresh[0]); !strings.Contains(listed, unknown[0].Env["BERTH_TASK"]) {
		t.Errorf("the unknown task is not in:\n%s", listed)
	}
	c.AwaitProcesses("unknown", 0)
	requireEqual(t, "the restored Secret", c.AwaitProcesses("next", 1)[0].Env["PASSWORD"], password)

	requireUndisturbed(t, c, "web", web)
	c.Run("scale", "web", "1")
	if left := c.AwaitProcesses("web", 1); !slices.Contains(harness.PIDs(web), left[0].PID) {
		t.Error("an adopted task was replaced")
	}
}
