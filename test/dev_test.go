package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// startDev runs `berth dev` with the README's example, and returns once each replica has answered at the URL printed for it.
func startDev(t *testing.T, cmd *exec.Cmd) *harness.Process {
	t.Helper()
	example, err := os.Open("../examples/hello.yaml")
	harness.Must(t, err)
	defer example.Close()
	cmd.Args, cmd.Stdin = append(cmd.Args, "-f", "-"), example
	dev := harness.Spawn(t, cmd)
	for index := range 3 {
		announced := regexp.MustCompile(fmt.Sprintf(`(?s).*(hello-%d-\w+) is ready at (\S+)`, index))
		dev.AwaitOutput(announced.String())
		harness.Await(t, "a greeting", func() error {
			latest := announced.FindStringSubmatch(dev.Stdout())
			response, err := http.Get(latest[2])
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if body, _ := io.ReadAll(response.Body); !strings.HasPrefix(string(body), "Hello from task "+latest[1]+" on node n") {
				return fmt.Errorf("%s answers %q", latest[2], body)
			}
			return nil
		})
	}
	return dev
}

func interruptDev(t *testing.T, dev *harness.Process, dir string) {
	t.Helper()
	if running := harness.ProcessesIn(dir); len(running) == 0 {
		t.Fatal("found no process of the running cluster")
	}
	dev.Signal(syscall.SIGINT)
	dev.AwaitOutput("Stopping")
	dev.Signal(syscall.SIGHUP)
	if code, left := dev.Wait(), harness.ProcessesIn(dir); code != 0 || len(left) > 0 {
		t.Fatalf("it exited with %d, and left %v:\n%s", code, left, dev.Output())
	}
}

func TestDev(t *testing.T) {
	t.Parallel()
	t.Run("runs again in its directory", func(t *testing.T) {
		t.Parallel()
		dir := filepath.Join(harness.TempDir(t), "dev")
		dev := startDev(t, harness.Command("dev", "--dir", dir))
		requireRefusal(t, harness.Spawn(t, harness.Command("dev", "--dir", dir)), 1, "in use")
		admin := harness.Connect(t, filepath.Join(dir, "kubeconfig"))
		_, err := admin.Create(t.Context(), newWorkload("kept"))
		harness.Must(t, err)
		interruptDev(t, dev, dir)

		dev = startDev(t, harness.Command("dev", "--dir", dir))
		requireWorkloads(t, harness.Connect(t, filepath.Join(dir, "kubeconfig")), "hello", "kept")
		dev.Kill()
		harness.AwaitNoProcessesIn(t, dir)
	})

	t.Run("runs twice at once, with neither root nor a directory", func(t *testing.T) {
		t.Parallel()
		start := func(temp string) *harness.Process {
			cmd := unprivileged(harness.Command("dev", "--servers", "1"))
			cmd.Env = append(cmd.Env, "TMPDIR="+temp)
			return startDev(t, cmd)
		}
		first, second := harness.TempDir(t), harness.TempDir(t)
		for temp, dev := range map[string]*harness.Process{first: start(first), second: start(second)} {
			interruptDev(t, dev, temp)
			if left, _ := os.ReadDir(temp); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		}
	})

	t.Run("starts nothing on a mistake", func(t *testing.T) {
		t.Parallel()
		c := harness.New(t, 1)
		dir := filepath.Join(c.Dir, "dev")
		requireRefusal(t, c.Spawn(harness.Workload("bad", "replicas: 1"), "dev", "--dir", dir, "-f", "-"), 1, "spec.command")
		if _, err := os.Stat(dir); err == nil {
			t.Error("it made its directory")
		}
		requireRefusal(t, c.Spawn("", "dev", "--dir", c.Dir), 1, "not from `berth dev`")
	})
}
