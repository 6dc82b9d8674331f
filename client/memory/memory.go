// Package memory gives the tests of a Go program a berth cluster inside the process.
//
// It runs berth's own API server, state machine and leader, with no disk or network,
// so it also works under testing/synctest. It has no nodes: work waits for room.
package memory

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/hashicorp/go-hclog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/leader"
	"berth.dev/berth/transport"
)

const name = "memory"

// New starts an empty cluster that lasts as long as the test, and returns an admin's client.
func New(t testing.TB) *client.Client {
	c := &cluster{state: fsm.New()}
	if result := c.state.ApplyLocal(&fsm.Command{Bootstrap: &fsm.Bootstrap{ClusterID: name}}); result.Err != nil {
		t.Fatal(result.Err)
	}
	secret, logger := transport.NewClusterSecret(), hclog.NewNullLogger()
	c.leader = leader.New(leader.Config{State: c.state, Propose: c.Propose, Gossip: c, Secrets: secret, Logger: logger})
	server := apiserver.New(apiserver.Config{Cluster: c, Secrets: secret, Logger: logger})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server.ServeHTTP(w, r.WithContext(apiserver.WithUser(r.Context(), apiserver.User{Name: "admin", Role: apiserver.Admin})))
	})

	// The test's own context ends before its cleanups, which may still use the cluster.
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- c.leader.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Errorf("the in-memory cluster failed: %v", err)
		}
	})
	return client.ForConfig(client.Config{
		Servers: []string{name},
		Dial: func(context.Context, string, string) (net.Conn, error) {
			if ctx.Err() != nil {
				return nil, net.ErrClosed
			}
			near, far := net.Pipe()
			context.AfterFunc(ctx, func() { far.Close() })
			apiserver.ServeConn(far, handler)
			return near, nil
		},
	})
}

// cluster is a quorum of one that needs no log, and the gossip of no nodes.
type cluster struct {
	state  *fsm.FSM
	leader *leader.Leader
}

func (c *cluster) State() *fsm.FSM                 { return c.state }
func (c *cluster) Leader() apiserver.Leader        { return c.leader }
func (c *cluster) Linearize(context.Context) error { return nil }
func (c *cluster) Failed(string) bool              { return false }
func (c *cluster) Envelope(string) []byte          { return nil }

func (c *cluster) Propose(_ context.Context, command *fsm.Command) (fsm.Result, error) {
	return c.state.ApplyLocal(command), nil
}

func (c *cluster) Status(context.Context) api.ClusterStatus {
	status := c.state.View().Summary()
	status.Leader, status.Servers = name, []api.ServerStatus{{Name: name, Voter: true, Healthy: true}}
	return status
}

func (c *cluster) CreateToken(api.TokenRequest) (api.Token, error) {
	return api.Token{}, apierrors.NewBadRequest("no node can join a cluster in memory")
}
