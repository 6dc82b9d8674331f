package test

import (
	"crypto/rand"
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
	t        *testing.T
	Services map[string]composeService
	// dir has the volumes, and prefix begins the network namespaces' names.
	dir, prefix string
}

func newCompose(t *testing.T) *compose {
	c := &compose{t: t, dir: harness.TempDir(t), prefix: "berth-" + rand.Text()[:8] + "-"}
	text, err := os.ReadFile(composeFile)
	harness.Must(t, err)
	harness.Must(t, yaml.Unmarshal(text, c))
	if output, err := exec.Command("unshare", "--net", "--mount", "ip", "link", "add", "type", "bridge").CombinedOutput(); err != nil {
		t.Skipf("this needs root, iproute2 and namespaces: %v %s", err, output)
	}
	c.addNamespace("hub")
	c.ip("hub", "link add br0 up type bridge")
	hosts := "127.0.0.1 localhost\n"
	for i, name := range slices.Sorted(maps.Keys(c.Services)) {
		c.addNamespace(name)
		c.ip("hub", fmt.Sprintf("link add %s-0 up master br0 type veth peer name eth0 netns %s", name, c.prefix+name))
		c.ip(name, fmt.Sprintf("address add 172.31.0.%d/24 dev eth0", 2+i), "link set eth0 up", "link set lo up")
		hosts += fmt.Sprintf("172.31.0.%d %s\n", 2+i, name)
	}
	harness.Must(t, os.WriteFile(filepath.Join(c.dir, "hosts"), []byte(hosts), 0o644))
	return c
}

func mustRun(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}

func (c *compose) addNamespace(name string) {
	mustRun(c.t, "ip", "netns", "add", c.prefix+name)
	c.t.Cleanup(func() { mustRun(c.t, "ip", "netns", "delete", c.prefix+name) })
}

func (c *compose) ip(namespace string, commands ...string) {
	for _, command := range commands {
		mustRun(c.t, "ip", append([]string{"-n", c.prefix + namespace}, strings.Fields(command)...)...)
	}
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

func needProgram(t *testing.T, name string) {
	if _, err := exec.LookPath(name); err != nil {
		t.Skip(name, "is not installed")
	}
}

func TestComposeAcceptsTheFile(t *testing.T) {
	t.Parallel()
	needProgram(t, "docker-compose")
	requireEqual(t, "the complaints", mustRun(t, "docker-compose", "--file", composeFile, "--profile", "cli", "config", "--quiet"), "")
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	needProgram(t, "systemd-analyze")
	for _, name := range []string{"berth-server.service", "berth-agent.service"} {
		text, err := os.ReadFile(filepath.Join("../deploy", name))
		harness.Must(t, err)
		path := filepath.Join(t.TempDir(), name)
		harness.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), "/usr/local/bin/berth", harness.Binary)), 0o644))
		if output := mustRun(t, "systemd-analyze", "verify", path); strings.Contains(output, name) {
			t.Error(output)
		}
	}
}
