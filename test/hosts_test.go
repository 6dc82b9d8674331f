package test

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func mustRun(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return string(output)
}

func needProgram(t *testing.T, name string) {
	if _, err := exec.LookPath(name); err != nil {
		t.Skip(name, "is not installed")
	}
}

// lan joins network namespaces to each other, and to nothing else.
type lan struct {
	t *testing.T
	// prefix begins the namespaces' names.
	prefix string
}

func newLAN(t *testing.T) lan {
	if output, err := exec.Command("unshare", "--net", "--mount", "ip", "link", "add", "type", "bridge").CombinedOutput(); err != nil {
		t.Skipf("this needs root, iproute2 and namespaces: %v %s", err, output)
	}
	l := lan{t, "berth-" + rand.Text()[:8] + "-"}
	l.addNamespace("hub")
	l.ip("hub", "link add br0 up type bridge")
	return l
}

func (l lan) addHost(name, address string) {
	l.addNamespace(name)
	l.ip("hub", fmt.Sprintf("link add %s-0 up master br0 type veth peer name eth0 netns %s", name, l.prefix+name))
	l.ip(name, "address add "+address+"/24 dev eth0", "link set eth0 up", "link set lo up")
}

func (l lan) addNamespace(name string) {
	mustRun(l.t, "ip", "netns", "add", l.prefix+name)
	l.t.Cleanup(func() { mustRun(l.t, "ip", "netns", "delete", l.prefix+name) })
}

func (l lan) ip(namespace string, commands ...string) {
	for _, command := range commands {
		mustRun(l.t, "ip", append([]string{"-n", l.prefix + namespace}, strings.Fields(command)...)...)
	}
}
