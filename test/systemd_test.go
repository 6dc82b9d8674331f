package test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
	"berth.dev/berth/test/manual"
)

var distDir = flag.String("dist", "", "install the packages in this `directory` on machines that boot systemd in namespaces")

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

// machine is a throwaway host that runs systemd. Scripts begin in a directory that all of them share.
type machine struct {
	t    *testing.T
	name string
	init *harness.Process
}

// ownCgroup opens a new cgroup, which goes with all below it when the test ends.
func ownCgroup(t *testing.T, name string) *os.File {
	mount, _, _ := strings.Cut(mustRun(t, "findmnt", "-n", "-t", "cgroup2", "-o", "TARGET"), "\n")
	path := filepath.Join(mount, name)
	harness.Must(t, os.Mkdir(path, 0o755))
	dir, err := os.Open(path)
	harness.Must(t, err)
	t.Cleanup(func() {
		dir.Close()
		mustRun(t, "find", path, "-depth", "-type", "d", "-delete")
	})
	return dir
}

func boot(t *testing.T, network lan, name, address, shared string) *machine {
	network.addHost(name, address)
	cmd := exec.Command("nsenter", "--net=/run/netns/"+network.prefix+name, "unshare", "--mount", "--uts", "--ipc", "--cgroup",
		"testdata/boot.sh", t.TempDir(), name, shared)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID, Setsid: true, UseCgroupFD: true, CgroupFD: int(ownCgroup(t, network.prefix+name).Fd()),
	}
	m := &machine{t, name, harness.Spawn(t, cmd)}
	harness.Await(t, name+" to boot", func() error {
		if !m.init.Running() {
			t.Fatalf("%s did not boot:\n%s", name, m.init.Output())
		}
		// Until then, a script would run on the real root.
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root/run/systemd/journal/socket", m.init.PID()))
		if program, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", m.init.PID())); string(program) != "systemd\n" {
			return fmt.Errorf("process 1 is %s", program)
		}
		return err
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.run("journalctl --no-pager -n 8"))
		}
	})
	return m
}

func (m *machine) run(script string) string {
	m.t.Helper()
	p := harness.Spawn(m.t, exec.Command("nsenter", "--all", "--target", strconv.Itoa(m.init.PID()), "env", "-i", "NAME="+m.name,
		"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "BERTH_CONFIG=/shared/cluster/kubeconfig", "bash", "-ec", "cd /shared\n"+script))
	if p.Wait() != 0 {
		m.t.Fatalf("on %s:\n%s\nfailed:\n%s", m.name, script, p.Output())
	}
	return p.Stdout()
}

func (m *machine) await(condition string) {
	m.t.Helper()
	m.run("until " + condition + "; do sleep 0.2; done")
}

// follow runs the commands under a heading of the runbook.
func (m *machine) follow(heading string) {
	m.t.Helper()
	m.run(manual.Sections(m.t, "docs/runbook.md")[heading])
}

// TestUnderSystemd runs the pages' commands as they are written, on five machines.
func TestUnderSystemd(t *testing.T) {
	if *distDir == "" {
		t.Skip("this test runs with -dist")
	}
	const page = "docs/deploying.md"
	network, shared := newLAN(t), harness.TempDir(t)
	mustRun(t, "sh", "-ec", `arch=$(dpkg --print-architecture); cp "$0"/*_$arch.deb "$1"; tar -C "$1" --strip-components 1 -xf "$0"/*_linux_$arch.tar.gz`, *distDir, shared)
	install := func(name string, number int, script string) *machine {
		m := boot(t, network, name, fmt.Sprint("10.0.0.", number), shared)
		m.run(script)
		return m
	}
	deb, archive := manual.Find(t, page, "dpkg -i"), manual.Find(t, page, "systemd-sysusers")
	s1, s2, s3 := install("s1", 1, deb), install("s2", 2, deb), install("s3", 3, archive)
	n1, n2 := install("n1", 4, deb), install("n2", 5, archive)
	initialize, _, _ := strings.Cut(manual.Find(t, page, "berth init"), "\n")
	asServer, asNode, _ := strings.Cut(manual.Find(t, page, "systemctl enable"), "\n\n")
	s1.run(initialize)
	for m, role := range map[*machine]string{s1: asServer, s2: asServer, s3: asServer, n1: asNode, n2: asNode} {
		m.run(role)
	}
	s1.await("berth status | grep 'can lose 1' && [ $(berth get nodes | grep -c alive) = 2 ]")
	s1.run("berth commit -f /usr/share/doc/berth/examples/hello.yaml")
	const greetings = `for address in $(berth endpoints hello); do curl -sf --noproxy '*' $address; done | sort`
	before := s1.run(greetings)
	requireEqual(t, "the greetings", strings.Count(before, "Hello from"), 3)

	const pids = "pgrep -f '^berth hello$'"
	tasks := n1.run(pids)
	n1.run("agent=$(systemctl show -P MainPID berth-agent); dpkg -i berth_*.deb; systemctl reload berth-agent; [ $agent = $(systemctl show -P MainPID berth-agent) ]")
	n1.follow("Restart or upgrade an agent")
	requireEqual(t, "the tasks after an upgrade", n1.run(pids), tasks)
	s1.follow("Restart or upgrade the servers")
	s3.follow("Reset a server")
	s1.await("berth status | grep 'can lose 1'")

	s1.follow("Take a backup")
	removeThePackage(s2, "server")
	s3.run("systemctl stop berth-server")
	s1.follow("Recover from one server")
	s1.run("berth get workload hello; systemctl stop berth-server; rm -r /var/lib/berth")
	s1.follow("Restore a backup")
	s1.await("[ $(berth endpoints hello | wc -l) = 3 ]")
	requireEqual(t, "the greetings after a restore", s1.run(greetings), before)

	// A machine can have both roles.
	n2.run(strings.Replace(asServer, "systemctl enable", "printf '%s\\n' BERTH_NAME=s4 BERTH_BIND=:7441 >>/etc/berth/server.env\nsystemctl enable", 1))
	n2.follow("Add a server")
	n2.run("berth status | grep s4")
	n2.follow("Reset a node")
	n2.follow("Retire a node")
	removeThePackage(n1, "agent")
}

// removeThePackage requires that the member stops, and that its data and credential stay.
func removeThePackage(m *machine, role string) {
	m.t.Helper()
	m.run(fmt.Sprintf(`dpkg --remove berth
		if pgrep -f '^/usr/bin/berth %s'; then false; fi
		dpkg --purge berth
		[ -z "$(find /etc/systemd /usr/lib/systemd /usr/bin -name 'berth*')" ]
		[ $(systemctl show -P LoadState berth-%[1]s) = not-found ]
		ls /etc/berth/%[1]s.env /var/lib/berth/%[1]s/*`, role))
}
