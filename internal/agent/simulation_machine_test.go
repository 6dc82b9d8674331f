package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// simulatedMachine is a node: a real agent and uplink, over a model of the keeper and its processes.
type simulatedMachine struct {
	*simulation
	name, id, dir string
	cores         int

	// run is nil while the agent is down.
	run     *agentRun
	records map[uint64]keeper.Record
	running map[uint64]*simulatedProcess
	// orders says what each prepared task is.
	orders map[uint64]*order

	cutUntil   time.Time
	streams    []*stream
	suspicions int
}

func (s *simulation) newMachine(name, dir string) *simulatedMachine {
	return &simulatedMachine{
		simulation: s, name: name, dir: filepath.Join(dir, name), cores: simulatedCores,
		records: map[uint64]keeper.Record{}, running: map[uint64]*simulatedProcess{}, orders: map[uint64]*order{},
	}
}

// agentRun is one run of the agent. It is also that agent's end of the keeper.
type agentRun struct {
	*simulatedMachine
	agent     *agent
	link      *uplink.Link
	stop      context.CancelFunc
	stopped   chan struct{}
	killed    atomic.Bool
	announced chan keeper.Record
}

// simulatedAgent replaces what an agent would ask of its host.
type simulatedAgent struct {
	*agent
	simulation *simulation
}

func (simulatedAgent) Vitals() (*float64, *int64, []api.GPUReading) { return nil, nil, nil }

func (a simulatedAgent) Prepare(context.Context, *transport.Prepare) error {
	if a.simulation.faulty(30) {
		return errors.New("the program is missing")
	}
	return nil
}

// startAgent is what Run and run do, less the probing of the host.
func (m *simulatedMachine) startAgent() {
	ctx, stop := context.WithCancel(m.ctx)
	r := &agentRun{simulatedMachine: m, stop: stop, stopped: make(chan struct{}), announced: make(chan keeper.Record, 64)}
	var err error
	r.link, err = uplink.Open(uplink.Config{
		Name: m.name, DataDir: m.dir, Token: m.token, Servers: simulatedServers,
		NewClient: func(config transport.NodeConfig) uplink.Client { return r.newClient(config) },
	})
	must(m.t, err)
	r.agent = newAgent(ctx, Config{Name: m.name}, r.link)
	r.agent.makeReady = r.makeReady

	absent := filepath.Join(m.dir, "absent")
	m.mu.Lock()
	m.run = r
	m.note("the agent of %s starts", m.name)
	welcome := &keeper.Welcome{Layout: keeper.Layout{Work: absent, Run: absent, Logs: absent}, Records: slices.Collect(maps.Values(m.records))}
	m.mu.Unlock()
	must(m.t, r.agent.adopt(welcome))
	r.agent.attached(r, welcome)
	r.setFacts()
	go r.follow(ctx)
	go func() {
		defer close(r.stopped)
		defer r.link.Close()
		if err := errors.Join(r.link.Run(ctx, simulatedAgent{r.agent, m.simulation}), r.agent.close()); err != nil {
			m.t.Error(err)
		}
	}()
}

func (r *agentRun) setFacts() {
	r.mu.Lock()
	inventory := api.Inventory{CPU: api.Quantity(fmt.Sprint(r.cores)), Capabilities: []api.Capability{{Name: api.JobSocketCapability}}}
	r.mu.Unlock()
	r.link.SetFacts(api.Facts{Address: r.name, Inventory: inventory})
}

func (m *simulatedMachine) grow() {
	m.mu.Lock()
	m.cores = 64
	r := m.run
	m.mu.Unlock()
	r.setFacts()
}

func (r *agentRun) follow(ctx context.Context) {
	for {
		select {
		case record := <-r.announced:
			if sleep(ctx, r.upTo(5*time.Millisecond)) {
				r.agent.heard(&record)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (r *agentRun) makeReady(p *preparation, ctx context.Context) (*keeper.Command, error) {
	if sleep(ctx, r.lag()); r.faulty(50) {
		return nil, refuse("FilesNotWritten", "the disk is full")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.orders[p.ID] = p.order
	return &keeper.Command{Attempt: p.attempt}, nil
}

type ending string

const (
	agentStopped ending = "is stopped"
	agentKilled  ending = "is killed"
	poweredOff   ending = "loses power"
)

func (m *simulatedMachine) restart(how ending, after time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.run
	if r == nil {
		return
	}
	m.note("the agent of %s %s", m.name, how)
	m.run = nil
	r.killed.Store(how != agentStopped)
	if how == poweredOff {
		for _, s := range m.streams {
			s.lost.Store(true)
		}
		for _, p := range m.running {
			p.exit(keeper.Exit{Lost: true})
		}
	}
	r.stop()
	m.goSilent(after)
	m.after(after, func() {
		<-r.stopped
		m.startAgent()
	})
}

// Send is the keeper's handle.
func (r *agentRun) Send(request keeper.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.run != r {
		return
	}
	id := request.Key.Task
	if request.Note != nil {
		record := r.records[id]
		record.Key, record.Note = request.Key, request.Note
		r.records[id] = record
	}
	if request.Start != nil && r.running[id] == nil {
		r.start(r.orders[id], request.Start)
	}
	switch p := r.running[id]; {
	case p == nil && request.Forget:
		delete(r.records, id)
	case p != nil && request.Stop != nil:
		p.stopped = true
		p.exitAfter(min(*request.Stop, r.upTo(r.pick(10*time.Millisecond, 15*time.Second))), keeper.Exit{Code: 143})
	case p != nil && p.deadline != 0:
		p.deadline = max(p.deadline, request.Lease)
	}
}

func (r *agentRun) Flush() bool { return !r.killed.Load() }

// KillGroup has nothing to do, since this keeper is never held up.
func (*agentRun) KillGroup(int32) {}

func (*agentRun) Close() {}

// announce needs the lock.
func (m *simulatedMachine) announce(record keeper.Record) {
	if m.run != nil {
		m.run.announced <- record
	}
	record.Note = m.records[record.Key.Task].Note
	m.records[record.Key.Task] = record
}

// simulatedProcess is one attempt. Its methods need the lock, apart from obey.
type simulatedProcess struct {
	*order
	host     *simulatedMachine
	ctx      context.Context
	end      context.CancelFunc
	record   keeper.Record
	deadline uptime.Instant
	// open is whether the program takes in work.
	stopped, open bool
}

func (m *simulatedMachine) start(o *order, command *keeper.Command) {
	p := &simulatedProcess{order: o, host: m, deadline: command.Deadline}
	p.ctx, p.end = context.WithCancel(m.ctx)
	p.record = keeper.Record{Key: keeper.Key{Task: o.ID}, Attempt: command.Attempt, PID: 1, StartedAt: uptime.Now()}
	m.running[o.ID] = p
	m.tally.starts++
	m.note("%s starts %s", m.name, o.name())
	m.checkProcesses(m, p)
	m.announce(p.record)
	if p.deadline != 0 {
		p.watchDeadline()
	}
	if o.spec.Mode == api.ModeBatch {
		p.exitAfter(m.upTo(10*time.Second), keeper.Exit{})
	}
	go p.obey() // whatever the strategy, which can change under a running task
}

func (p *simulatedProcess) later(d time.Duration, step func()) {
	time.AfterFunc(d, func() {
		p.host.mu.Lock()
		defer p.host.mu.Unlock()
		if p.ctx.Err() == nil {
			step()
		}
	})
}

func (p *simulatedProcess) exitAfter(d time.Duration, exit keeper.Exit) {
	p.later(d, func() { p.exit(exit) })
}

func (p *simulatedProcess) watchDeadline() {
	if left := time.Duration(p.deadline - uptime.Now()); left > 0 {
		p.later(left, p.watchDeadline)
		return
	}
	p.host.tally.lapses++
	p.exit(keeper.Exit{Lapsed: true})
}

func (p *simulatedProcess) exit(exit keeper.Exit) {
	exit.At, exit.Stopped = uptime.Now(), p.stopped
	p.record.Exit = &exit
	p.end()
	delete(p.host.running, p.ID)
	p.host.note("on %s, %s ends: %+v", p.host.name, p.name(), exit)
	p.host.announce(p.record)
}

func (m *simulatedMachine) crashTask() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.running) > 0 {
		m.running[m.pick(slices.Sorted(maps.Keys(m.running))...)].exit(keeper.Exit{Code: 1})
	}
}

// obey is a program that follows its job socket, through restarts of the agent.
func (p *simulatedProcess) obey() {
	m, self := p.host, caller{task: p.ID, attempt: p.record.Attempt}
	heard, owesCheckpoint := "", false
	for p.ctx.Err() == nil {
		m.mu.Lock()
		r := m.run
		p.open = heard == wordRelease || heard == wordResume
		m.mu.Unlock()
		if r == nil {
			sleep(p.ctx, time.Second)
		} else if owesCheckpoint {
			ctx, cancel := context.WithTimeout(r.agent.ctx, checkpointTimeout)
			err := r.agent.putCheckpoint(ctx, self, heard, []byte(heard))
			cancel()
			if owesCheckpoint = err != nil && !errors.Is(err, uplink.ErrRefused); owesCheckpoint {
				sleep(p.ctx, time.Second)
			}
		} else if word, changed, _ := r.agent.nextWord(self, heard); word != "" {
			heard, owesCheckpoint = word, strings.HasPrefix(word, wordQuiesce)
		} else {
			select {
			case <-changed:
			case <-r.stopped:
			case <-p.ctx.Done():
			}
		}
	}
}
