package test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
	"berth.dev/berth/transport"
)

var writeFixtures = flag.Bool("write-fixtures", false, "rewrite testdata/format1 with this build; never after a release")

// The fixtures are a server's directory, with a snapshot and a log beyond it, and a backup of the same state.
const (
	fixtureDirectory = "testdata/format1/server.tar.gz"
	fixtureBackup    = "testdata/format1/berth.backup"
)

// fixtureCluster has one server, and the secret whose bytes are all zero.
func fixtureCluster(t *testing.T) *harness.Cluster {
	c := harness.New(t, 1)
	secret, err := transport.ReadClusterSecret(c.WriteFile("server.secret", "berth-secret.v1."+strings.Repeat("A", 42)+"AZClWt"))
	harness.Must(t, err)
	token, err := secret.NewToken(api.TrustPinned, time.Time{})
	harness.Must(t, err)
	certificate, key, err := secret.IssueUser("admin", transport.AccessAdmin, "", time.Now().Add(time.Hour))
	harness.Must(t, err)
	kubeconfig, err := client.Credentials{Servers: []string{c.Servers[0].Address}, User: "admin", CA: secret.CAPEM(), Certificate: certificate, Key: key}.Kubeconfig()
	harness.Must(t, err)
	c.WriteFile("node.token", token.Text())
	c.Client = harness.Connect(t, c.WriteFile("kubeconfig", string(kubeconfig)))
	return c
}

func makeFixtures(t *testing.T) {
	c := fixtureCluster(t)
	server := c.Servers[0]
	c.NewAgent("--inventory", c.WriteFile("inventory.yaml", "{cpu: 4, memory: 8Gi, reserved: {}}"))
	c.StartAll()
	c.Pipe("hunter2", "secret", "create", "db", "--from-file", "password=-")
	c.Commit(harness.Sleeper("web", 2, "secrets: [db]"))
	server.Restart()
	c.Commit(harness.Workload("job", "mode: Batch", `command: ["true"]`))
	awaitSucceeded(c, "job", 1)
	c.Run("revoke", "user", "former")
	harness.Must(t, os.MkdirAll(filepath.Dir(fixtureBackup), 0o755))
	c.Run("backup", fixtureBackup)
	server.Kill()
	mustRun(t, "tar", "--owner=0", "--group=0", "-czf", fixtureDirectory, "-C", server.DataDir, ".")
}

func TestTheFirstFormatsAreStillRead(t *testing.T) {
	t.Parallel()
	if *writeFixtures {
		t.Run("write", makeFixtures)
	}
	for name, prepare := range map[string]func(*testing.T, *harness.Cluster, string){
		"a data directory": func(t *testing.T, _ *harness.Cluster, dir string) {
			harness.Must(t, os.Mkdir(dir, 0o700))
			mustRun(t, "tar", "--no-same-owner", "-xzf", fixtureDirectory, "-C", dir)
		},
		"a backup": func(_ *testing.T, c *harness.Cluster, dir string) { c.Run("restore", fixtureBackup, "--data-dir", dir) },
	} {
		t.Run(name, func(t *testing.T) {
			c := fixtureCluster(t)
			prepare(t, c, c.Servers[0].DataDir)
			c.StartAll()
			requireWorkloads(t, c.Client, "job", "web")
			awaitSucceeded(c, "job", 1)
			requireEqual(t, "web's tasks", len(tasksOf(t, c, "web")), 2)
			c.AwaitObject("db", func(s *api.Secret) bool { return string(s.Data["password"]) == "hunter2" })
			c.AwaitObject("n1", func(n *api.Node) bool { return n.Spec.Trust == api.TrustPinned })
			awaitSaying(t, c, "get revocations", "former")
			c.Run("audit")
			c.Apply(harness.Sleeper("later", 0))
		})
	}
}
