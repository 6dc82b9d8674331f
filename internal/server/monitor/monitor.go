// Package monitor owns a server's metrics. Most are read from the state when they are scraped.
// Only the leader reports on the cluster, so that a sum over servers counts nothing twice.
package monitor

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/metrics"
	"berth.dev/berth/internal/server/quorum"
)

const maxScrapes = 4

// Monitor is one server's metrics, and their http.Handler.
type Monitor struct {
	http.Handler
	state  *fsm.FSM
	quorum *quorum.Quorum

	proposing                 prometheus.Gauge
	proposals, rounds, starts prometheus.Histogram
	commits                   *prometheus.HistogramVec
	failures                  prometheus.Counter
}

// New starts nothing.
func New(state *fsm.FSM, q *quorum.Quorum) *Monitor {
	m := &Monitor{state: state, quorum: q}
	registry := metrics.NewRegistry(m.read)
	m.Handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})

	seconds := func(name, help string) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.00025, 4, 12)}
	}
	with := promauto.With(registry)
	m.proposing = with.NewGauge(prometheus.GaugeOpts{Name: "berth_raft_proposals_in_flight", Help: "Writes that wait for the quorum."})
	m.proposals = with.NewHistogram(seconds("berth_raft_proposal_duration_seconds", "From proposing a write to its result."))
	m.rounds = with.NewHistogram(seconds("berth_placement_duration_seconds", "One round of placement that decided something."))
	m.starts = with.NewHistogram(seconds("berth_task_start_duration_seconds", "From placing a task to hearing that it has started."))
	m.commits = with.NewHistogramVec(seconds("berth_commit_duration_seconds", "From a Commit's arrival to its last phase."), []string{"phase"})
	m.failures = with.NewCounter(prometheus.CounterOpts{Name: "berth_task_failures_total", Help: "Attempts that were reported as failed or timed out."})
	for _, phase := range []api.CommitPhase{api.CommitActive, api.CommitSuperseded, api.CommitAborted} {
		m.commits.WithLabelValues(string(phase)) // so that the first one counts as an increase
	}
	return m
}

// Proposer writes a command through Raft.
type Proposer = func(context.Context, *fsm.Command) (fsm.Result, error)

// Timed is propose, measured.
func (m *Monitor) Timed(propose Proposer) Proposer {
	return func(ctx context.Context, command *fsm.Command) (fsm.Result, error) {
		began := time.Now()
		m.proposing.Inc()
		result, err := propose(ctx, command)
		m.proposing.Dec()
		m.proposals.Observe(time.Since(began).Seconds())
		return result, err
	}
}

// Planned records how long a round of placement took.
func (m *Monitor) Planned(took time.Duration) { m.rounds.Observe(took.Seconds()) }

// followEvery spaces the looks at the change feed, so that no write wakes one more goroutine.
const followEvery = 250 * time.Millisecond

// Follow counts what happens to tasks and Commits, until ctx ends. Only the leader should.
func (m *Monitor) Follow(ctx context.Context) {
	for revision := m.state.View().Revision(); ; {
		batch, err := m.state.Changes(revision)
		if err != nil { // what it missed goes uncounted
			revision = m.state.View().Revision()
			continue
		}
		for _, change := range batch.Changes {
			m.observe(change)
		}
		revision = batch.View.Revision()
		select {
		case <-batch.Next:
			time.Sleep(followEvery)
		case <-ctx.Done():
			return
		}
	}
}

func (m *Monitor) observe(change fsm.Change) {
	switch record := change.New.(type) {
	case *fsm.Task:
		old, _ := change.Old.(*fsm.Task)
		if old == nil {
			return
		}
		was, is := old.State, record.State
		if was.Attempt == 0 && is.Attempt > 0 {
			m.starts.Observe(time.Duration(record.Changed - record.Created).Seconds())
		}
		if failed(is.Phase) && (!failed(was.Phase) || was.Attempt != is.Attempt) {
			m.failures.Inc()
		}
	case *fsm.Commit:
		if old, _ := change.Old.(*fsm.Commit); record.Phase().Finished() && (old == nil || !old.Phase().Finished()) {
			steps := record.Timeline
			m.commits.WithLabelValues(string(record.Phase())).Observe(time.Duration(steps[len(steps)-1].Time - steps[0].Time).Seconds())
		}
	}
}

func failed(phase api.Phase) bool {
	return phase == api.PhaseFailed || phase == api.PhaseTimeout || phase == api.PhaseExhausted
}
