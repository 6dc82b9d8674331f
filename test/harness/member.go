package harness

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"berth.dev/berth/client"
)

// Member is a server or an agent. Its fields may be changed before each Start.
type Member struct {
	// Process is the latest run.
	*Process
	Name    string
	Address string
	DataDir string
	Join    []string
	// Args are the command and its flags, beside those that the fields above stand for.
	Args []string
	// Network, if set, is the file of the network namespace that it runs in.
	Network string
	// Program, if set, runs in place of Binary.
	Program string

	cluster *Cluster
	runs    []*Process
}

// Start runs the member, and returns once it listens.
func (m *Member) Start() *Member {
	t := m.cluster.t
	t.Helper()
	m.Launch()
	Await(t, m.Name+" to listen", func() error {
		if !m.Running() {
			t.Fatalf("%s exited:\n%s", m.Name, m.Output())
		}
		conn, err := net.Dial("tcp", m.Address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return m
}

// Launch is Start without the wait, for members that start together or are meant to fail.
func (m *Member) Launch() *Process {
	m.cluster.t.Helper()
	cmd := Command(m.Args...)
	if m.Program != "" {
		cmd.Path, cmd.Args[0] = m.Program, m.Program
	}
	cmd.Args = append(cmd.Args, "--name", m.Name, "--data-dir", m.DataDir, "--bind", m.Address)
	if len(m.Join) > 0 {
		cmd.Args = append(cmd.Args, "--join", strings.Join(m.Join, ","))
	}
	if m.Network != "" {
		enter := exec.Command("nsenter", append([]string{"--net=" + m.Network}, cmd.Args...)...)
		cmd.Path, cmd.Args = enter.Path, enter.Args
	}
	m.Process = spawn(m.cluster.t, cmd)
	m.runs = append(m.runs, m.Process)
	return m.Process
}

// Restart is Stop and Start.
func (m *Member) Restart() {
	m.cluster.t.Helper()
	m.Stop()
	m.Start()
}

// PowerOff kills the member, its keeper and its tasks, as the loss of its machine would.
func (m *Member) PowerOff() {
	m.cluster.t.Helper()
	m.Kill()
	killAll(m.cluster.t, func(p Running) bool { return p.mentions(m.DataDir) })
}

// Wipe is PowerOff, and the loss of the data directory.
func (m *Member) Wipe() {
	m.cluster.t.Helper()
	m.PowerOff()
	Must(m.cluster.t, os.RemoveAll(m.DataDir))
}

// Kubeconfig names a file that knows of this server only.
func (m *Member) Kubeconfig() string {
	t := m.cluster.t
	t.Helper()
	credentials, err := client.ReadKubeconfig(m.cluster.Kubeconfig)
	Must(t, err)
	credentials.Servers = []string{m.Address}
	text, err := credentials.Kubeconfig()
	Must(t, err)
	path := filepath.Join(m.cluster.Dir, m.Name+".kubeconfig")
	Must(t, os.WriteFile(path, text, 0o600))
	return path
}

// Client talks to this server only: it learns of no other.
func (m *Member) Client() *client.Client {
	t := m.cluster.t
	t.Helper()
	credentials, err := client.ReadKubeconfig(m.cluster.Kubeconfig)
	Must(t, err)
	security, err := credentials.TLS()
	Must(t, err)
	c := client.ForConfig(client.Config{Servers: []string{m.Address}, Dial: (&tls.Dialer{Config: security}).DialContext})
	t.Cleanup(c.Close)
	return c
}

func (m *Member) up() bool { return m.Process != nil && m.Running() }

func (m *Member) logs() string {
	var logs strings.Builder
	for i, run := range m.runs {
		fmt.Fprintf(&logs, "--- %s at %s, run %d\n%s", m.Name, m.Address, i+1, run.Output())
	}
	return logs.String()
}
