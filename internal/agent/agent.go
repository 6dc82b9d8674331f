// Package agent runs the tasks that the leader assigns to a node. It decides when each starts, restarts and stops,
// prepares what it needs, probes it and reports on it. The processes themselves belong to the keeper.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/agent/artifact"
	"berth.dev/berth/internal/agent/inventory"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
)

// Config is how an agent was started.
type Config struct {
	Name    string
	DataDir string
	Labels  map[string]string
	// InventoryFile, if set, replaces parts of what was probed.
	InventoryFile string
	// Measures has the shell command that prints each perf.* figure.
	Measures map[string]string
	// AllowedUsers are the Unix users that workloads may ask for.
	AllowedUsers []string
	// Reload makes the agent read InventoryFile and probe the machine again.
	Reload <-chan os.Signal
	// EndTasksOnExit ends the keeper and its tasks with the agent, even one that is killed.
	EndTasksOnExit bool
	Logger         hclog.Logger
}

// Link is the node's connection to the cluster, as *uplink.Link provides it.
type Link interface {
	Run(context.Context, uplink.Node) error
	Address() string
	SetFacts(api.Facts)
	Report(task uint64, state api.TaskState)
	Endpoints(ctx context.Context, task uint64, workload string) ([]api.Endpoint, error)
	GetCheckpoint(ctx context.Context, task uint64) (data []byte, found bool, err error)
	PutCheckpoint(ctx context.Context, task uint64, data []byte) error
}

type agent struct {
	config    Config
	log       hclog.Logger
	link      Link
	ctx       context.Context
	machine   *inventory.Machine
	artifacts *artifact.Cache
	sockets   *http.Server
	binary    binaryCopy
	programs  programReads
	// makeReady is (*preparation).run, except in a simulation.
	makeReady func(*preparation, context.Context) (*keeper.Command, error)

	findProbeHost sync.Once
	localAddress  string

	// disk limits how many tasks have their files made or removed at once.
	disk    chan struct{}
	workers sync.WaitGroup
	// rehearsals counts the workloads that have been checked for Commits.
	rehearsals atomic.Uint64

	mu     sync.Mutex
	keeper keeperLink // nil between keepers
	layout keeper.Layout
	tasks  map[uint64]*task
	// leaving has the tasks that the leader has given up, and whose room it may have given to others.
	leaving   map[uint64]*task
	probes    map[keeper.Key]chan *keeper.Exit
	lastProbe uint64
	// leases says until when each exclusive task may run.
	leases map[uint64]uptime.Instant
}

// Run is the agent, until ctx ends. It runs the link too. Tasks carry on under the keeper when it returns.
func Run(ctx context.Context, config Config, link Link) (err error) {
	if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
		return err
	}
	lock, err := keeper.Lock(filepath.Join(config.DataDir, "agent"))
	if err != nil {
		return err
	}
	defer keeper.Unlock(lock)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := newAgent(ctx, config, link)
	if a.machine, err = inventory.New(inventory.Config{File: config.InventoryFile, Labels: config.Labels, Measures: config.Measures}, a.log); err != nil {
		return err
	}
	if a.artifacts, err = artifact.Open(ctx, filepath.Join(lock.Name(), "artifacts"), artifact.DefaultLimits); err != nil {
		return err
	}
	err = a.run()
	stopped := ctx.Err() != nil
	cancel()
	if stopped && errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, a.close())
}

func newAgent(ctx context.Context, config Config, link Link) *agent {
	a := &agent{
		config: config, log: cmp.Or(config.Logger, hclog.NewNullLogger()), link: link, ctx: ctx, makeReady: (*preparation).run,
		disk:  make(chan struct{}, runtime.GOMAXPROCS(0)),
		tasks: map[uint64]*task{}, leaving: map[uint64]*task{}, probes: map[keeper.Key]chan *keeper.Exit{},
		leases: map[uint64]uptime.Instant{},
	}
	a.sockets = a.socketServer()
	return a
}

func (a *agent) run() error {
	client, welcome, err := keeper.Attach(a.ctx, a.config.DataDir, a.config.EndTasksOnExit)
	if err != nil {
		return err
	}
	if err := a.adopt(welcome); err != nil {
		client.Close()
		return err
	}
	a.attached(client, welcome)
	a.workers.Go(func() { a.follow(client) })

	facts, err := a.machine.Start(a.ctx, welcome.Layout.Run)
	if err != nil {
		return err
	}
	publish := func(facts api.Facts) error {
		facts.Address, facts.Conditions = a.link.Address(), conditions(welcome.Unenforced)
		if errs := api.ValidateFacts(&facts); len(errs) > 0 {
			return fmt.Errorf("the node's labels or inventory: %w", errs.ToAggregate())
		}
		a.link.SetFacts(facts)
		return nil
	}
	if err := publish(facts); err != nil {
		return err
	}
	a.workers.Go(func() { a.machine.Watch(a.ctx, a.config.Reload, publish) })
	return a.link.Run(a.ctx, a)
}

func conditions(unenforced string) []metav1.Condition {
	isolated := api.Condition(api.ConditionIsolated, true, "OwnUsers", "", time.Time{})
	if os.Geteuid() != 0 {
		isolated = api.Condition(api.ConditionIsolated, false, "NotRoot", "the agent is not root, so tasks share its user and can read its keys", time.Time{})
	}
	limits := api.Condition(api.ConditionLimitsEnforced, true, "Cgroups", "", time.Time{})
	if unenforced != "" {
		limits = api.Condition(api.ConditionLimitsEnforced, false, "NoCgroups", unenforced, time.Time{})
	}
	return []metav1.Condition{isolated, limits}
}

func (a *agent) close() error {
	a.detached()
	a.workers.Wait()
	a.mu.Lock()
	for _, t := range a.tasks {
		t.closeSocket()
	}
	a.mu.Unlock()
	_ = a.sockets.Close()
	if a.config.EndTasksOnExit {
		return keeper.Shutdown(context.WithoutCancel(a.ctx), a.config.DataDir)
	}
	return nil
}

// Vitals is the machine's load, its free memory and the use of its GPUs.
func (a *agent) Vitals() (load *float64, freeMemory *int64, gpus []api.GPUReading) {
	load, freeMemory = a.machine.Vitals()
	return load, freeMemory, a.machine.GPUReadings()
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
