//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/durable"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/transport"
)

const (
	// Members' ports lie below those that berth gives to tasks, and that the kernel gives to connections.
	firstDevPort = 10000
	devPortCount = 10000

	devStartTimeout = time.Minute
	devStopTimeout  = 15 * time.Second
	devPollInterval = 20 * time.Millisecond
)

// devCluster is the processes of `berth dev`, and their directory.
type devCluster struct {
	dir       string
	temporary bool
	lock      *os.File
	hostClaim net.Listener

	servers, nodes []*devMember
	// exits receives each member that has exited.
	exits chan *devMember
}

type devMember struct {
	name, address, logFile string
	cmd                    *exec.Cmd
	exited                 chan struct{}
}

// openDevCluster prepares the directory, which may hold an earlier run's cluster.
func openDevCluster(dir string, servers, nodes int) (_ *devCluster, err error) {
	c := &devCluster{temporary: dir == "", exits: make(chan *devMember, servers+nodes)}
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	// Tasks run as other users under root, and pass through the directory.
	if c.temporary {
		if c.dir, err = os.MkdirTemp("", "berth-dev-"); err == nil {
			err = os.Chmod(c.dir, 0o711)
		}
	} else if c.dir, err = filepath.Abs(dir); err == nil {
		err = os.MkdirAll(c.dir, 0o711)
	}
	if err != nil {
		return nil, err
	}
	if c.lock, err = os.Open(c.dir); err != nil {
		return nil, err
	}
	if unix.Flock(int(c.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil, fmt.Errorf("%s is in use by another `berth dev`", c.dir)
	}
	if _, err := os.Stat(c.path(fmt.Sprint("s", servers+1))); err == nil {
		return nil, fmt.Errorf("the cluster in %s has more than %d servers; raise --servers, or choose another --dir", c.dir, servers)
	}

	host, err := c.claimHost()
	if err != nil {
		return nil, err
	}
	addresses, err := freeAddresses(host, servers+nodes)
	if err != nil {
		return nil, err
	}
	c.servers, c.nodes = c.newMembers("s", addresses[:servers]), c.newMembers("n", addresses[servers:])
	return c, c.writeCredentials(addresses[:servers])
}

func (c *devCluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *devCluster) newMembers(prefix string, addresses []string) (members []*devMember) {
	for i, address := range addresses {
		name := fmt.Sprint(prefix, i+1)
		members = append(members, &devMember{name: name, address: address, logFile: c.path(name + ".log"), exited: make(chan struct{})})
	}
	return members
}

// claimHost gives the first cluster on a machine 127.0.0.1, the next 127.0.0.2 and so on, since each
// hands out ports as if it were alone. The claim is an abstract socket, which ends with this process.
func (c *devCluster) claimHost() (host string, err error) {
	for last := 1; last < 255; last++ {
		host = fmt.Sprint("127.0.0.", last)
		if c.hostClaim, err = net.Listen("unix", "@berth-dev/"+host); err == nil {
			return host, nil
		}
	}
	return "", fmt.Errorf("claim a loopback address: %w", err)
}

func freeAddresses(host string, count int) (addresses []string, err error) {
	for _, offset := range rand.Perm(devPortCount) {
		var port *transport.Port
		if port, err = transport.Listen(transport.PortConfig{Bind: fmt.Sprint(host, ":", firstDevPort+offset)}); err != nil {
			continue
		}
		port.Close()
		if addresses = append(addresses, port.Address()); len(addresses) == count {
			return addresses, nil
		}
	}
	return nil, fmt.Errorf("find free ports on loopback: %w", err)
}

// claim marks the directory as one of `berth dev`, unless it has a real cluster's credentials, which would be replaced.
func (c *devCluster) claim() error {
	marker := c.path("dev-cluster")
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	for _, name := range []string{secretFileName, tokenFileName, kubeconfigFileName} {
		if _, err := os.Lstat(c.path(name)); err == nil {
			return fmt.Errorf("%s is not from `berth dev`; choose another --dir", c.path(name))
		}
	}
	return durable.WriteFile(marker, nil, 0o600)
}

// writeCredentials keeps an earlier run's secret.
func (c *devCluster) writeCredentials(servers []string) error {
	if err := c.claim(); err != nil {
		return err
	}
	secret, err := transport.ReadClusterSecret(c.path(secretFileName))
	if errors.Is(err, fs.ErrNotExist) {
		secret = transport.NewClusterSecret()
	} else if err != nil {
		return err
	}
	files, err := clusterFiles(secret, api.TrustPinned, servers)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := durable.WriteFile(c.path(file.name), file.data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// start runs every member, and returns once all have joined.
func (c *devCluster) start(ctx context.Context) (*client.Client, error) {
	for _, m := range c.servers {
		if err := c.launch(m, "server", "--secret-file", c.path(secretFileName), "--expect", fmt.Sprint(len(c.servers))); err != nil {
			return nil, err
		}
	}
	for _, m := range c.nodes {
		if err := c.launch(m, "agent", "--token-file", c.path(tokenFileName), "--"+endTasksFlag); err != nil {
			return nil, err
		}
	}
	admin, err := client.New(c.path(kubeconfigFileName))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, devStartTimeout)
	defer cancel()
	for {
		lack := c.lacks(ctx, admin)
		if lack == nil {
			return admin, nil
		}
		select {
		case m := <-c.exits:
			log, _ := os.ReadFile(m.logFile) // It can only add to the error.
			return nil, fmt.Errorf("%s did not start:\n%s", m.name, log)
		case <-ctx.Done():
			return nil, fmt.Errorf("the cluster did not come up: %w", lack)
		case <-time.After(devPollInterval):
		}
	}
}

func (c *devCluster) launch(m *devMember, args ...string) error {
	log, err := os.OpenFile(m.logFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// The file that this program came from may be gone by now.
	cmd := exec.Command("/proc/self/exe", append(args, "--name", m.name, "--data-dir", c.path(m.name), "--bind", m.address)...)
	cmd.Args[0] = "berth"
	for _, server := range c.servers {
		cmd.Args = append(cmd.Args, "--join", server.address)
	}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, variablePrefix) })
	cmd.Stdout, cmd.Stderr = log, log
	// Ctrl-C is for this process, which stops the members in order. If it is killed, they die with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", m.name, err)
	}
	m.cmd = cmd
	go func() {
		_ = cmd.Wait() // cmd.ProcessState has the outcome.
		close(m.exited)
		c.exits <- m
	}()
	return os.WriteFile(c.path(m.name+".pid"), fmt.Appendln(nil, cmd.Process.Pid), 0o600)
}

// lacks says what the cluster is still without.
func (c *devCluster) lacks(ctx context.Context, admin *client.Client) error {
	status, err := admin.Status(ctx)
	if err != nil {
		return err
	}
	ready := slices.DeleteFunc(status.Servers, func(s api.ServerStatus) bool { return !s.Voter || !s.Healthy })
	if status.Leader == "" || len(ready) < len(c.servers) {
		return fmt.Errorf("the servers are not ready: %s", strings.Join(status.Warnings, "; "))
	}
	nodes, err := admin.List[api.Node](ctx, "", client.ListOptions{})
	if err != nil {
		return err
	}
	for _, m := range c.nodes {
		// Only a session with this leader brings free memory, whatever an earlier run left in the state.
		heard := func(n api.Node) bool {
			return n.Name == m.name && n.Status.Liveness == api.Alive && n.Status.FreeMemory != ""
		}
		if !slices.ContainsFunc(nodes.Items, heard) {
			return fmt.Errorf("node %s has not joined", m.name)
		}
	}
	return nil
}

// close ends every process, nodes first, and removes a temporary directory.
func (c *devCluster) close() {
	for _, members := range [][]*devMember{c.nodes, c.servers} {
		var stopping sync.WaitGroup
		for _, m := range members {
			stopping.Go(func() { c.stop(m) })
		}
		stopping.Wait()
	}
	if c.temporary {
		os.RemoveAll(c.dir)
	}
	if c.hostClaim != nil {
		c.hostClaim.Close()
	}
	c.lock.Close()
}

func (c *devCluster) stop(m *devMember) {
	if m.cmd == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), devStopTimeout)
	defer cancel()
	// Each of these fails only for a process that has already ended.
	_ = m.cmd.Process.Signal(syscall.SIGTERM)
	defer context.AfterFunc(ctx, func() { _ = m.cmd.Process.Kill() })()
	<-m.exited
	// An agent that exits cleanly has ended its keeper.
	if slices.Contains(c.nodes, m) && !m.cmd.ProcessState.Success() {
		_ = keeper.Shutdown(ctx, c.path(m.name))
	}
}
