package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// unprivileged makes a command run as an ordinary user, if the test does not already.
func unprivileged(cmd *exec.Cmd) *exec.Cmd {
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr.Credential, cmd.Dir = &syscall.Credential{Uid: nobody, Gid: nobody}, "/"
	}
	return cmd
}

func requireRefusal(t *testing.T, p *harness.Process, code int, want string) {
	t.Helper()
	if got := p.Wait(); got != code || !strings.Contains(p.Stderr(), want) {
		t.Errorf("%s exited with %d, want %d and %q:\n%s", p, got, code, want, p.Stderr())
	}
}

func TestInitWritesPrivateFilesAndReplacesNone(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	for _, path := range []string{c.SecretFile, c.TokenFile, c.Kubeconfig} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	before, err := os.ReadFile(c.TokenFile)
	harness.Must(t, err)
	harness.Must(t, os.Remove(c.SecretFile))
	requireRefusal(t, c.Spawn("", "init", c.Dir, "--server", "127.0.0.1"), 1, "node.token already exists")
	if after, _ := os.ReadFile(c.TokenFile); string(after) != string(before) {
		t.Error("the token was replaced")
	}
	if _, err := os.Stat(c.SecretFile); err == nil {
		t.Error("a refused init left a secret behind")
	}
}

func TestMistakenFlagsAreRefusedAndWriteNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	data := filepath.Join(c.Dir, "data")
	command := func(role string, flags ...string) *exec.Cmd {
		return harness.Command(append([]string{role, "--name", "m", "--data-dir", data, "--bind", harness.FreeAddress(t), "--join", c.Servers[0].Address}, flags...)...)
	}
	for _, test := range []struct {
		cmd  *exec.Cmd
		code int
		want string
	}{
		{command("server"), 2, "--secret-file"},
		{command("server", "--secret-file", c.TokenFile), 1, c.TokenFile},
		{command("server", "--secret-file", c.SecretFile, "--expect", "0"), 2, "--expect"},
		{command("server", "--secret-file", c.SecretFile, "--label", "a=b"), 2, "--run-tasks"},
		{unprivileged(command("server", "--secret-file", c.SecretFile, "--run-tasks")), 1, "--allow-unisolated-tasks"},
		{command("agent", "--token-file", c.TokenFile, "--name", "Not A Name"), 2, "--name"},
		{command("agent", "--token-file", c.TokenFile, "--join", "https://127.0.0.1:1"), 2, "--join"},
		{command("agent", "--token-file", c.TokenFile, "--label", "zone"), 2, "KEY=VALUE"},
		{command("agent", "--token-file", c.TokenFile, "--inventory", c.WriteFile("bad.yaml", "cpus: 4")), 1, "bad.yaml"},
	} {
		requireRefusal(t, harness.Spawn(t, test.cmd), test.code, test.want)
		if _, err := os.Stat(data); err == nil {
			t.Fatalf("%s made its data directory", test.cmd)
		}
	}
}

func TestVariablesStandForFlagsAndADirectoryHasOneOwner(t *testing.T) {
	t.Parallel()
	c := harness.New(t, 1)
	server := c.Servers[0]
	cmd := harness.Command("server", "--name", server.Name)
	cmd.Env = append(cmd.Env, "BERTH_NAME=overridden", "BERTH_EXPECT=1", "BERTH_DATA_DIR="+server.DataDir,
		"BERTH_SECRET_FILE="+c.SecretFile, "BERTH_BIND="+server.Address, "BERTH_JOIN="+server.Address+", ")
	first := harness.Spawn(t, cmd)
	first.AwaitOutput("s1: leading")

	server.Address = harness.FreeAddress(t)
	requireRefusal(t, server.Launch(), 1, "in use by another server")
	first.Stop()
	server.Args = append(server.Args, "--secret-file", harness.New(t, 1).SecretFile)
	requireRefusal(t, server.Launch(), 1, "another secret")
}

func TestAKeeperWhoseAgentNeverComesExits(t *testing.T) {
	t.Parallel()
	keeper := harness.Spawn(t, harness.Command("keeper", "--data-dir", harness.TempDir(t)))
	if code := keeper.Wait(); code != 0 {
		t.Errorf("it exited with %d:\n%s", code, keeper.Output())
	}
}
