// Package apitest gives tests the real API server and state machine, with no Raft,
// and with the test in the place of the leader's loops and the nodes.
package apitest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/events"
	"berth.dev/berth/internal/leader/planner"
	"berth.dev/berth/transport"
)

// Admin may do everything.
var Admin = apiserver.User{Name: "admin", Role: apiserver.Admin}

// Load is what the leader lays over every Node.
const Load = 0.25

// Cluster implements apiserver.Cluster and apiserver.Leader.
type Cluster struct {
	// Leaderless makes it a server that has lost its quorum.
	Leaderless atomic.Bool
	// Linearized and Proposed count the calls that would wait for the quorum.
	Linearized, Proposed atomic.Int64
	// CatchUp, if set, runs in Linearize.
	CatchUp func()
	// Measured, if set, adds to a node's usage what its machine would report.
	Measured func(*api.NodeUsage)
	// Secrets seals what the API server stores.
	Secrets *transport.ClusterSecret
	// Output answers requests for logs.
	Output func(api.LogOptions) io.ReadCloser

	t      testing.TB
	state  *fsm.FSM
	ring   *events.Ring
	server *apiserver.Server
}

// New returns a cluster with only the default namespace.
func New(t testing.TB) *Cluster {
	c := &Cluster{Secrets: transport.NewClusterSecret(), t: t, state: fsm.New(), ring: events.New()}
	c.server = apiserver.New(apiserver.Config{Cluster: c, Secrets: c.Secrets, Logger: hclog.NewNullLogger()})
	c.Apply(&fsm.Command{Bootstrap: &fsm.Bootstrap{ClusterID: "test"}})
	return c
}

// Handler serves every request as one user.
func (c *Cluster) Handler(user apiserver.User) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.server.ServeHTTP(w, r.WithContext(apiserver.WithUser(r.Context(), user)))
	})
}

// Apply runs a command that must succeed.
func (c *Cluster) Apply(command *fsm.Command) {
	c.t.Helper()
	if result := c.state.ApplyLocal(command); result.Err != nil || len(result.Declined) > 0 {
		c.t.Fatalf("apply: %v %v", result.Err, result.Declined)
	}
}

// AddNode enrols a node that is alive at 127.0.0.1.
func (c *Cluster) AddNode(name string) {
	c.t.Helper()
	c.Apply(&fsm.Command{Enrol: &fsm.Enrol{Name: name, NodeID: "id-" + name, Trust: api.TrustPaired}})
	facts := []byte(`{"address":"127.0.0.1","inventory":{"cpu":"8","memory":"16400000Ki"}}`)
	c.Apply(&fsm.Command{Nodes: []fsm.NodeUpdate{{Name: name, ID: "id-" + name, Presence: fsm.Presence{Liveness: api.Alive}, Facts: facts, Sequence: 1}}})
}

// Start places tasks of a workload in the default namespace, and returns all that it has.
func (c *Cluster) Start(workload string, starts ...fsm.Start) []*fsm.Task {
	c.t.Helper()
	w := c.state.View().Workload(api.Key(api.DefaultNamespace, workload))
	plan := fsm.WorkloadPlan{Key: w.Key(), UID: w.Meta.UID, Generation: w.Meta.Generation, Starts: starts}
	c.Apply(&fsm.Command{Plan: &fsm.Plan{Workloads: []fsm.WorkloadPlan{plan}}})
	return slices.Collect(c.state.View().TasksOf(api.DefaultNamespace, workload))
}

// Decide aborts the Commit that holds the default namespace for a reason, or with none commits it.
func (c *Cluster) Decide(reason, message string) {
	c.t.Helper()
	commit := c.state.View().NextCommit(api.DefaultNamespace)
	decision := fsm.Decision{Namespace: api.DefaultNamespace, Commit: commit.ID, Reason: reason, Message: message, Admission: &fsm.Admission{}}
	c.Apply(&fsm.Command{Plan: &fsm.Plan{Decisions: []fsm.Decision{decision}}})
}

// Ready reports a task as running and ready.
func (c *Cluster) Ready(task *fsm.Task) {
	c.t.Helper()
	state := api.TaskState{Generation: task.Generation, Attempt: 1, Phase: api.PhaseRunning, PID: 42, Ready: true, Available: true}
	c.Apply(&fsm.Command{Reports: []fsm.Report{{Node: task.Node, Task: task.ID, State: state}}})
}

// Restore loads the state from its own snapshot, which empties the window of changes.
func (c *Cluster) Restore() {
	c.t.Helper()
	var snapshot bytes.Buffer
	if err := errors.Join(c.state.View().WriteSnapshot(&snapshot), c.state.Restore(&snapshot)); err != nil {
		c.t.Fatal(err)
	}
}

// State implements apiserver.Cluster.
func (c *Cluster) State() *fsm.FSM { return c.state }

// Linearize implements apiserver.Cluster.
func (c *Cluster) Linearize(context.Context) error {
	if c.Linearized.Add(1); c.Leaderless.Load() {
		return fsm.ErrNotLeader
	}
	if c.CatchUp != nil {
		c.CatchUp()
	}
	return nil
}

// Propose implements apiserver.Cluster.
func (c *Cluster) Propose(_ context.Context, command *fsm.Command) (fsm.Result, error) {
	if c.Leaderless.Load() {
		return fsm.Result{}, fsm.ErrNotLeader
	}
	defer c.Proposed.Add(1)
	return c.state.ApplyLocal(command), nil
}

// Leader implements apiserver.Cluster.
func (c *Cluster) Leader() apiserver.Leader {
	if c.Leaderless.Load() {
		return nil
	}
	return c
}

// Status implements apiserver.Cluster.
func (c *Cluster) Status(context.Context) api.ClusterStatus {
	status := c.state.View().Summary()
	if !c.Leaderless.Load() {
		status.Leader = "s1"
	}
	return status
}

// CreateToken returns the request's tier as the token.
func (c *Cluster) CreateToken(request api.TokenRequest) (api.Token, error) {
	return api.Token{Token: string(request.Trust)}, nil
}

// Overlay implements apiserver.Leader.
func (c *Cluster) Overlay(node *api.Node) { node.Status.Load = new(Load) }

// Measure implements apiserver.Leader.
func (c *Cluster) Measure(node *api.NodeUsage) {
	if node.Load = new(Load); c.Measured != nil {
		c.Measured(node)
	}
}

// Why returns the key that it was asked about as the summary.
func (c *Cluster) Why(_ context.Context, namespace, name string) (*api.Explanation, error) {
	return &api.Explanation{Summary: api.Key(namespace, name)}, nil
}

// PreviewCommit asks a real planner.
func (c *Cluster) PreviewCommit(_ context.Context, commit *fsm.Commit, newSecrets []string) (*api.Preview, error) {
	return planner.New(c.state.View(), time.Now()).OpenSecretsWith(c.Secrets).PreviewCommit(commit, newSecrets, time.Now())
}

// PreviewDrain asks a real planner.
func (c *Cluster) PreviewDrain(_ context.Context, request api.DrainPreviewRequest) (*api.Preview, error) {
	return planner.New(c.state.View(), time.Now()).PreviewDrain(request, time.Now()), nil
}

// Logs implements apiserver.Leader.
func (c *Cluster) Logs(_ context.Context, _ *fsm.Task, options api.LogOptions) (io.ReadCloser, error) {
	if c.Output == nil {
		return nil, errors.New("the node is not connected")
	}
	return c.Output(options), nil
}

// NodeMetrics is Logs, with no options.
func (c *Cluster) NodeMetrics(ctx context.Context, _ string) (io.ReadCloser, error) {
	return c.Logs(ctx, nil, api.LogOptions{})
}

// NodeProfile is Logs, with no options.
func (c *Cluster) NodeProfile(ctx context.Context, _, _ string, _ int64) (io.ReadCloser, error) {
	return c.Logs(ctx, nil, api.LogOptions{})
}

// Events implements apiserver.Leader.
func (c *Cluster) Events() *events.Ring { return c.ring }
