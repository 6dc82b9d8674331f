// Package leader owns what the leader does for the length of one term: it judges nodes'
// liveness, takes their reports, proposes the planner's plans, and pushes assignments.
//
// Its loops meet only in the state: each reads the change feed, and writes by proposing.
package leader

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/events"
)

// Gossip is what the leader hears of nodes outside their sessions.
type Gossip interface {
	Failed(nodeID string) bool
	Envelope(nodeID string) []byte
}

// Config is what a Leader needs of its server.
type Config struct {
	State *fsm.FSM
	// Propose stamps the command, and returns once State has applied it.
	Propose func(context.Context, *fsm.Command) (fsm.Result, error)
	// Linearize returns once this server has proved that it led at some time after the call.
	Linearize func(context.Context) error
	Gossip    Gossip
	Secrets   fsm.Opener
	Logger    hclog.Logger
	// Planned, if set, hears how long each plan took to make.
	Planned func(time.Duration)
}

// Leader is one term of leadership.
type Leader struct {
	config       Config
	start        uint64 // the revision at which the term began
	cores        int
	events       *events.Ring
	fleet        *fleet
	reports      *reportQueue
	questions    chan question
	asked        signal
	logs         logStreams
	preparations *preparations
	heldNodes    atomic.Int64
	// done is closed when the term is over.
	done chan struct{}
}

// New starts a term. The state must have applied everything that earlier terms committed.
func New(config Config) *Leader {
	start := config.State.View()
	return &Leader{
		config: config, cores: runtime.GOMAXPROCS(0), start: start.Revision(), events: events.New(),
		fleet: newFleet(start, returnTime(start.NodeCount(), start.LiveTaskCount())), preparations: newPreparations(start),
		reports: newReportQueue(), questions: make(chan question, 1), asked: newSignal(), done: make(chan struct{}),
	}
}

// Run leads until ctx ends or a proposal fails. It then ends every session.
func (l *Leader) Run(ctx context.Context) error {
	defer l.fleet.close()
	defer close(l.done)
	group, groupCtx := errgroup.WithContext(ctx)
	for _, loop := range []func(context.Context) error{l.plan, l.judge, l.dispatch, l.storeReports, l.prepare, l.storeReceipts, l.narrate, l.waitOutLeases} {
		group.Go(func() error { return loop(groupCtx) })
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// Events holds what has happened during this term.
func (l *Leader) Events() *events.Ring { return l.events }

// Warnings says what an operator should know of the fleet.
func (l *Leader) Warnings() []string {
	warnings := epochWarnings(l.config.State.View())
	if held := l.heldNodes.Load(); held > 0 {
		warnings = append(warnings, fmt.Sprintf("over a third of the nodes died at once, so their tasks are replaced slowly, and those of %d nodes still wait; "+
			"check the network, or delete the Nodes that are gone for good", held))
	}
	return warnings
}

// propose fails if the command did not take effect, which ends the term: what the loops remember may no longer hold.
func (l *Leader) propose(ctx context.Context, command *fsm.Command) (fsm.Result, error) {
	result, err := l.config.Propose(ctx, command)
	return result, errors.Join(err, result.Err)
}

// follow hands each batch of changes to take. If it falls behind the feed, it calls missed and carries on from the present.
func (l *Leader) follow(ctx context.Context, take func(fsm.Batch), missed func(*fsm.View)) error {
	for revision := l.start; ; {
		batch, err := l.config.State.Changes(revision)
		if err != nil {
			view := l.config.State.View()
			missed(view)
			revision = view.Revision()
			continue
		}
		take(batch)
		revision = batch.View.Revision()
		select {
		case <-batch.Next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// signal is a wake-up call that is never lost and never blocks.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
