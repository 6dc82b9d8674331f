package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

func requirePackage(t *testing.T, name, program string) {
	t.Helper()
	if _, err := os.Stat(program); err != nil {
		t.Skipf("this test needs Debian's %s package (apt-get install %[1]s): %v", name, err)
	}
}

func readExample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../examples", name))
	harness.Must(t, err)
	return string(text)
}

func TestExamples(t *testing.T) {
	t.Parallel()
	c := startFleet(t, nil, nil)
	c.Subtest(t, "nightly", func(t *testing.T, c *harness.Cluster) {
		c.Commit(readExample(t, "nightly.yaml"))
		awaitSaying(t, c, "why nightly", `runs next at \d{4}-`)
		exitsWith(t, c.Spawn("", "run", "--from", "nightly"), 0, "Disk report from n", "attempt 1")
	})
	c.Subtest(t, "sweep", func(t *testing.T, c *harness.Cluster) {
		c.Commit(readExample(t, "sweep.yaml"))
		requireEqual(t, "the last job's output", c.Run("logs", "-f", "sweep-done"), "all trials have succeeded\n")
		trials := c.Run("logs", "sweep")
		for _, rate := range []string{"0.1", "0.01", "0.001"} {
			for _, batch := range []string{"32", "64"} {
				requireEqual(t, "trials of "+rate+" and "+batch+" in\n"+trials, strings.Count(trials, "rate="+rate+" batch="+batch+"\n"), 1)
			}
		}
	})
	c.Subtest(t, "gang", func(t *testing.T, c *harness.Cluster) {
		requirePackage(t, "python3", "/usr/bin/python3")
		c.Commit(readExample(t, "gang.yaml"))
		exitsWith(t, c.Spawn("", "logs", "-f", "gang"), 0, "the sum from 3 tasks is 111\n")
		awaitSucceeded(c, "gang", 3)
	})
	c.Subtest(t, "web", webLosesNoRequest)
}

// webLosesNoRequest updates, breaks and drains the example under two clients. One goes through
// nginx. The other follows the endpoints itself and never retries, as nginx would.
func webLosesNoRequest(t *testing.T, c *harness.Cluster) {
	web := readExample(t, "web/web.yaml")
	c.Commit(web)
	proxy := startProxy(t, c)
	endpoints := c.Spawn("", "endpoints", "web", "-w")
	endpoints.AwaitOutput(`:\d+\n`)
	clients := []*traffic{
		startTraffic(t, func() []string { return []string{proxy} }),
		startTraffic(t, func() []string {
			lines := strings.Split(endpoints.Stdout(), "\n")
			return strings.Fields(lines[len(lines)-2])
		}),
	}
	awaitAnswersFrom := func(greeting string, tasks []harness.Running) {
		t.Helper()
		for _, task := range tasks {
			for _, client := range clients {
				client.await(t, fmt.Sprintf("%s from task %s on node %s\n", greeting, task.Env["BERTH_TASK"], task.Node()))
			}
		}
	}
	awaitAnswersFrom("Hello", c.AwaitProcesses("web", 3))

	updated := strings.Replace(web, "GREETING: Hello", "GREETING: Ahoy", 1)
	c.Commit(updated)
	serving := c.AwaitProcesses("web", 3)
	awaitAnswersFrom("Ahoy", serving)

	crashing := strings.Replace(updated, "command: [berth, hello]", "restart: {backoff: {first: 20ms}}\n  command: [sh, -c, 'echo no database; exit 3']", 1)
	exitsWith(t, c.Spawn(crashing, "commit", "-f", "-"), 1, "crashed", "| no database")
	c.Commit(updated)
	requireUndisturbed(t, c, "web", serving)

	c.Run("drain", "n1")
	awaitAnswersFrom("Ahoy", c.AwaitProcesses("web", 3, "n1"))
	c.AwaitObject("web", func(w *api.Workload) bool { return w.Status.Ready == 3 })
}

// startProxy runs the example's nginx, and returns its address once it listens.
func startProxy(t *testing.T, c *harness.Cluster) string {
	t.Helper()
	requirePackage(t, "nginx", "/usr/sbin/nginx")
	address, berth := harness.FreeAddress(t), harness.Command()
	cmd := exec.Command("../examples/web/proxy.sh", address)
	cmd.Env = append(berth.Env, "BERTH_CONFIG="+c.Kubeconfig, "PATH="+filepath.Dir(harness.Binary)+":"+os.Getenv("PATH"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	proxy := harness.Spawn(t, cmd)
	t.Cleanup(func() {
		proxy.Signal(syscall.SIGTERM)
		proxy.Wait()
		if _, err := fetch(address); err == nil {
			t.Error("nginx outlived proxy.sh")
		}
	})
	harness.Await(t, "nginx", func() error {
		if !proxy.Running() {
			t.Fatalf("proxy.sh exited:\n%s", proxy.Output())
		}
		_, err := fetch(address)
		return err
	})
	return address
}

func fetch(address string) (string, error) {
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", address, response.Status)
	}
	return string(body), err
}

// traffic sends requests until the test ends, and fails it if one is not answered.
type traffic struct{ answers sync.Map }

func startTraffic(t *testing.T, addresses func() []string) *traffic {
	var (
		sent    traffic
		sending sync.WaitGroup
	)
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		pace := time.Tick(10 * time.Millisecond)
		for i := 0; t.Context().Err() == nil; i++ {
			now := addresses()
			if len(now) == 0 {
				t.Errorf("request %d had no endpoint", i)
				return
			}
			answer, err := fetch(now[i%len(now)])
			if err != nil {
				t.Errorf("request %d failed: %v", i, err)
				return
			}
			sent.answers.Store(answer, true)
			<-pace
		}
	})
	return &sent
}

func (sent *traffic) await(t *testing.T, answer string) {
	t.Helper()
	harness.Await(t, "an answer", func() error {
		if t.Failed() {
			t.FailNow()
		}
		if _, ok := sent.answers.Load(answer); !ok {
			return fmt.Errorf("none was %q", answer)
		}
		return nil
	})
}
