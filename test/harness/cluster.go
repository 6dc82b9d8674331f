package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// Cluster is the members that share one secret.
type Cluster struct {
	t testing.TB
	// Dir holds the files of `berth init` and the data directories. Tasks may write in it.
	Dir                               string
	Kubeconfig, SecretFile, TokenFile string
	// Client is an administrator's, and fails over between the first servers.
	Client  *client.Client
	Servers []*Member
	Agents  []*Member

	expect int
	seeds  []string
}

// Start runs servers s1… and agents n1…, and waits until all have joined.
func Start(t testing.TB, servers, agents int) *Cluster {
	t.Helper()
	c := New(t, servers)
	for range agents {
		c.NewAgent()
	}
	c.StartAll()
	return c
}

// New runs `berth init` for servers s1…, and starts nothing.
func New(t testing.TB, servers int) *Cluster {
	t.Helper()
	var addresses []string
	for range servers {
		addresses = append(addresses, FreeAddress(t))
	}
	return NewAt(t, addresses)
}

// NewAt is New with a server at each of these addresses.
func NewAt(t testing.TB, addresses []string) *Cluster {
	t.Helper()
	dir := TempDir(t)
	c := &Cluster{
		t: t, Dir: dir, expect: len(addresses), seeds: addresses, Kubeconfig: filepath.Join(dir, "kubeconfig"),
		SecretFile: filepath.Join(dir, "server.secret"), TokenFile: filepath.Join(dir, "node.token"),
	}
	t.Cleanup(c.end)
	args := []string{"init", dir}
	for _, address := range addresses {
		args = append(args, "--server", address)
	}
	c.Run(args...)
	for _, address := range c.seeds {
		c.NewServer().Address = address
	}
	c.Client = Connect(t, c.Kubeconfig)
	return c
}

// Connect returns a client that lasts as long as the test.
func Connect(t testing.TB, kubeconfig string) *client.Client {
	t.Helper()
	c, err := client.New(kubeconfig)
	Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// NewServer prepares the next server, with extra flags. It does not start it.
func (c *Cluster) NewServer(flags ...string) *Member {
	m := c.newMember("s", len(c.Servers), append([]string{"server", "--secret-file", c.SecretFile, "--expect", strconv.Itoa(c.expect)}, flags...))
	c.Servers = append(c.Servers, m)
	return m
}

// NewAgent prepares the next agent, with extra flags. It does not start it.
func (c *Cluster) NewAgent(flags ...string) *Member {
	m := c.newMember("n", len(c.Agents), append([]string{"agent", "--token-file", c.TokenFile}, flags...))
	c.Agents = append(c.Agents, m)
	return m
}

// AddAgent starts the next agent, and waits until its node is alive.
func (c *Cluster) AddAgent(flags ...string) *Member {
	c.t.Helper()
	m := c.NewAgent(flags...).Start()
	c.AwaitLiveness(m.Name, api.Alive)
	return m
}

func (c *Cluster) newMember(prefix string, before int, args []string) *Member {
	name := prefix + strconv.Itoa(before+1)
	return &Member{cluster: c, Name: name, Address: FreeAddress(c.t), DataDir: filepath.Join(c.Dir, name), Join: c.seeds, Args: args}
}

// StartAll starts, all at once, the members that are not running, and waits until they have joined.
func (c *Cluster) StartAll() {
	c.t.Helper()
	for _, m := range c.members() {
		if !m.up() {
			m.Launch()
		}
	}
	c.AwaitQuorum()
	for _, m := range c.members() {
		if m.Args[0] == "agent" || slices.Contains(m.Args, "--run-tasks") {
			c.AwaitLiveness(m.Name, api.Alive)
		}
	}
}

func (c *Cluster) members() []*Member { return slices.Concat(c.Servers, c.Agents) }

// Member finds a server or an agent by name.
func (c *Cluster) Member(name string) *Member {
	c.t.Helper()
	members := c.members()
	i := slices.IndexFunc(members, func(m *Member) bool { return m.Name == name })
	if i < 0 {
		c.t.Fatalf("the cluster has no member %q", name)
	}
	return members[i]
}

// AwaitQuorum waits until there is a leader, and each running server is a healthy voter.
func (c *Cluster) AwaitQuorum() (status *api.ClusterStatus) {
	c.t.Helper()
	Await(c.t, "a quorum", func() (err error) {
		if status, err = c.Client.Status(c.t.Context()); err != nil {
			return err
		}
		for _, m := range c.Servers {
			if m.up() && !slices.ContainsFunc(status.Servers, func(s api.ServerStatus) bool { return s.Name == m.Name && s.Voter && s.Healthy }) {
				err = errors.Join(err, fmt.Errorf("%s is not a healthy voter in %+v", m.Name, status))
			}
		}
		if status.Leader == "" || !c.Member(status.Leader).up() {
			err = errors.Join(err, fmt.Errorf("no leader in %+v", status))
		}
		return err
	})
	return status
}

// Leader waits for a quorum, and returns the server that leads it.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	return c.Member(c.AwaitQuorum().Leader)
}

// Followers waits for a quorum, and returns the running servers that do not lead it.
func (c *Cluster) Followers() []*Member {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Servers), func(m *Member) bool { return m == leader || !m.up() })
}

// AwaitObject waits until an object of the default namespace, or of none, exists and satisfies ok.
func (c *Cluster) AwaitObject[T client.Resource](name string, ok func(*T) bool) (object *T) {
	c.t.Helper()
	Await(c.t, fmt.Sprintf("%T %s", object, name), func() (err error) {
		if object, err = c.Client.Get[T](c.t.Context(), "", name); err == nil && !ok(object) {
			return fmt.Errorf("it is %+v", object)
		}
		return err
	})
	return object
}

// AwaitLiveness waits for the leader's verdict on a node.
func (c *Cluster) AwaitLiveness(node string, want api.Liveness) *api.Node {
	c.t.Helper()
	return c.AwaitObject(node, func(n *api.Node) bool { return n.Status.Liveness == want })
}

// Spawn starts a berth command against the cluster, with this standard input.
func (c *Cluster) Spawn(stdin string, args ...string) *Process {
	c.t.Helper()
	cmd := Command(args...)
	cmd.Env, cmd.Stdin = append(cmd.Env, "BERTH_CONFIG="+c.Kubeconfig), strings.NewReader(stdin)
	return Spawn(c.t, cmd)
}

// Pipe runs a berth command that must succeed, with this standard input, and returns its standard output.
func (c *Cluster) Pipe(stdin string, args ...string) string {
	c.t.Helper()
	p := c.Spawn(stdin, args...)
	if code := p.Wait(); code != 0 {
		c.t.Fatalf("%s exited with %d:\n%s", p, code, p.Output())
	}
	return p.Stdout()
}

// Run runs a berth command that must succeed, and returns its standard output.
func (c *Cluster) Run(args ...string) string {
	c.t.Helper()
	return c.Pipe("", args...)
}

// Apply is `berth apply` of these documents.
func (c *Cluster) Apply(documents ...string) {
	c.t.Helper()
	c.Pipe(strings.Join(documents, "\n---\n"), "apply", "-f", "-")
}

// Commit is `berth commit` of these documents, which returns once it is Active.
func (c *Cluster) Commit(documents ...string) {
	c.t.Helper()
	c.Pipe(strings.Join(documents, "\n---\n"), "commit", "-f", "-")
}

// WriteFile puts a file that every user can read and run in Dir, and returns its path.
func (c *Cluster) WriteFile(name, text string) string {
	c.t.Helper()
	path := filepath.Join(c.Dir, name)
	Must(c.t, errors.Join(os.WriteFile(path, []byte(text), 0o755), os.Chmod(path, 0o755)))
	return path
}

func (c *Cluster) end() {
	for _, m := range c.members() {
		for _, run := range m.runs {
			run.Kill()
		}
	}
	endKeepers(c.t, c.Dir)
	if c.t.Failed() {
		for _, m := range c.members() {
			c.t.Log(m.logs())
		}
	}
}
