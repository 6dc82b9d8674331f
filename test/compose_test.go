package test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"berth.dev/berth/test/harness"
)

const composeFile = "../docker-compose.yml"

type composeService struct {
	Hostname            string
	Entrypoint, Command []string
	Environment         map[string]string
	Volumes             []string
	Healthcheck         struct{ Test []string }
}

// compose stands in for a container engine. Each service has namespaces of its own, its volumes, and the others' names.
type compose struct {
	lan
	Services map[string]composeService
	// dir has the volumes.
	dir string
}

func newCompose(t *testing.T) *compose {
	c := &compose{lan: newLAN(t), dir: harness.TempDir(t)}
	text, err := os.ReadFile(composeFile)
	harness.Must(t, err)
	harness.Must(t, yaml.Unmarshal(text, c))
	hosts := "127.0.0.1 localhost\n"
	for i, name := range slices.Sorted(maps.Keys(c.Services)) {
		c.addHost(name, fmt.Sprint("172.31.0.", 2+i))
		hosts += fmt.Sprintf("172.31.0.%d %s\n", 2+i, name)
	}
	harness.Must(t, os.WriteFile(filepath.Join(c.dir, "hosts"), []byte(hosts), 0o644))
	return c
}

// spawn runs a command in a service. Killing the result ends all that the command started.
func (c *compose) spawn(name, stdin string, command ...string) *harness.Process {
	service := c.Services[name]
	setup := fmt.Sprintf("mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mount --bind %s/hosts /etc/hosts; ", c.dir)
	if service.Hostname != "" {
		setup += "echo " + service.Hostname + " >/proc/sys/kernel/hostname; "
	}
	for _, volume := range service.Volumes {
		parts := append(strings.Split(volume, ":"), "rw")
		setup += fmt.Sprintf("mkdir -p %s/%s %s; mount -o bind,%s %[1]s/%[2]s %[3]s; ", c.dir, parts[0], parts[1], parts[2])
	}
	cmd := harness.Command()
	engine := exec.Command("ip", append([]string{"netns", "exec", c.prefix + name,
		"unshare", "--mount-proc", "--uts", "--pid", "--kill-child", "sh", "-ec", setup + `exec "$@"`, "sh"}, command...)...)
	cmd.Path, cmd.Args, cmd.Stdin = engine.Path, engine.Args, strings.NewReader(stdin)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(harness.Binary)+":"+os.Getenv("PATH"))
	for variable, value := range service.Environment {
		cmd.Env = append(cmd.Env, variable+"="+value)
	}
	return harness.Spawn(c.t, cmd)
}

// up is `docker compose up --wait`.
func (c *compose) up() (members []*harness.Process) {
	exitsWith(c.t, c.spawn("init", "", c.Services["init"].Command...), 0)
	var names []string
	for name, service := range c.Services {
		if service.Healthcheck.Test != nil {
			names, members = append(names, name), append(members, c.spawn(name, "", service.Command...))
		}
	}
	requireEqual(c.t, "the services with a health check", len(names), 6)
	for _, name := range names {
		harness.Await(c.t, name+" to be healthy", func() error { return c.check(name) })
	}
	return members
}

func (c *compose) check(name string) error {
	if p := c.spawn(name, "", c.Services[name].Healthcheck.Test[1:]...); p.Wait() != 0 {
		return fmt.Errorf("%s", p.Output())
	}
	return nil
}

func (c *compose) cli(stdin string, args ...string) string {
	p := c.spawn("cli", stdin, append(slices.Clone(c.Services["cli"].Entrypoint), args...)...)
	exitsWith(c.t, p, 0)
	return p.Stdout()
}

func TestTheComposeFilesCommandsBringUpACluster(t *testing.T) {
	t.Parallel()
	c := newCompose(t)
	members := c.up()
	c.cli(harness.Sleeper("web", 3, "placement: {maxPerNode: 1}"), "commit", "-f", "-")
	exitsWith(t, c.spawn("n1", "", "sh", "-c", "! find /run /var/lib -name server.secret -o -name kubeconfig | grep ."), 0)

	for _, member := range members {
		member.Kill()
	}
	if c.check("s1") == nil || c.check("n1") == nil {
		t.Error("a member that was killed is healthy")
	}
	c.up()
	status := strings.Join(strings.Fields(c.cli("", c.Services["cli"].Command...)), " ")
	for _, want := range []string{"can lose 1 server", "1 workload", "172.31.0."} {
		if !strings.Contains(status, want) {
			t.Errorf("after a second start the status lacks %q: %s", want, status)
		}
	}
}

func TestComposeAcceptsTheFile(t *testing.T) {
	t.Parallel()
	needProgram(t, "docker-compose")
	requireEqual(t, "the complaints", mustRun(t, "docker-compose", "--file", composeFile, "--profile", "cli", "config", "--quiet"), "")
}
