package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"berth.dev/berth/test/harness"
	"berth.dev/berth/test/manual"
)

// runbook has the commands of docs/runbook.md by heading, and knows which have been run.
type runbook struct {
	commands map[string]string
	ran      sync.Map
}

func TestRunbook(t *testing.T) {
	t.Parallel()
	book := &runbook{commands: manual.Sections(t, "docs/runbook.md")}
	stories := map[string]func(*testing.T, *runbook){
		"servers come and go":                    serversComeAndGo,
		"nodes come and go":                      nodesComeAndGo,
		"two servers of three are gone for good": twoServersAreGoneForGood,
		"every server is lost":                   everyServerIsLost,
	}
	finished := make(chan struct{}, len(stories))
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, book)
			finished <- struct{}{}
		})
	}
	t.Cleanup(func() {
		for heading := range book.commands {
			if _, ran := book.ran.Load(heading); !ran && len(finished) == len(stories) {
				t.Errorf("no test runs the commands under %q", heading)
			}
		}
	})
}

// follow runs a section's commands on a member's machine, and returns their output.
func (b *runbook) follow(t *testing.T, c *harness.Cluster, heading string, m *harness.Member, variables ...string) (output string) {
	t.Helper()
	if b.commands[heading] == "" {
		t.Fatalf("the runbook has no commands under %q", heading)
	}
	b.ran.Store(heading, true)
	paths := strings.NewReplacer("/var/lib/berth/server", m.DataDir, "/var/lib/berth/agent", m.DataDir, "/etc/berth", c.Dir)
	for line := range strings.Lines(b.commands[heading]) {
		if words := strings.Fields(line); words[0] == "systemctl" {
			requireEqual(t, "the unit", words[2], "berth-"+m.Args[0])
			systemctl(m, words[1])
			continue
		}
		cmd, shell := harness.Command(), exec.Command("sh", "-c", paths.Replace(line))
		cmd.Path, cmd.Args, cmd.Dir = shell.Path, shell.Args, c.Dir
		cmd.Env = append(append(cmd.Env, variables...), "NAME="+m.Name, "BERTH_CONFIG="+c.Kubeconfig,
			fmt.Sprintf("PATH=%s:%s", filepath.Dir(harness.Binary), os.Getenv("PATH")))
		p := harness.Spawn(t, cmd)
		if p.Wait() != 0 {
			t.Fatalf("%s: on %s, %s failed:\n%s", heading, m.Name, line, p.Output())
		}
		output += p.Stdout()
	}
	return output
}

func systemctl(m *harness.Member, verb string) {
	if verb != "start" && m.Process != nil && m.Running() {
		m.Stop()
	}
	if verb != "stop" {
		m.Start()
	}
}
