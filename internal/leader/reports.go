package leader

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

const (
	// queuedReports bounds those that wait for Raft. Past it sessions stop reading, and so answer no renewals:
	// it is some seconds of a large fleet's busiest, so that its nodes do not go looking for another leader.
	queuedReports = 1 << 17
	// reportsAtOnce is how many of one message join the queue together.
	reportsAtOnce = 4096
	// entryBytes closes an entry of the log. It holds several plans' worth of reports, so that they keep up on a slow disk.
	entryBytes  = 2 << 20
	reportBytes = 96 // a generous size for one report, apart from its texts
)

// reportQueue holds the reports of all nodes, in order of arrival.
type reportQueue struct {
	room    *semaphore.Weighted
	arrived signal

	mu      sync.Mutex
	reports []fsm.Report
}

func newReportQueue() *reportQueue {
	return &reportQueue{room: semaphore.NewWeighted(queuedReports), arrived: newSignal()}
}

// add waits for room, unless ctx ends.
func (q *reportQueue) add(ctx context.Context, node string, reports []transport.Report) {
	for part := range slices.Chunk(reports, reportsAtOnce) {
		if q.room.Acquire(ctx, int64(len(part))) != nil {
			return
		}
		q.mu.Lock()
		for _, r := range part {
			q.reports = append(q.reports, fsm.Report{Node: node, Task: r.Task, State: r.State})
		}
		q.mu.Unlock()
		q.arrived.raise()
	}
}

func (q *reportQueue) takeAll() []fsm.Report {
	q.mu.Lock()
	defer q.mu.Unlock()
	reports := q.reports
	q.reports = nil
	q.room.Release(int64(len(reports)))
	return reports
}

// storeReports proposes one entry at a time. What arrives meanwhile makes up the next.
func (l *Leader) storeReports(ctx context.Context) error {
	for {
		select {
		case <-l.reports.arrived:
		case <-ctx.Done():
			return ctx.Err()
		}
		for reports := news(l.config.State.View(), l.reports.takeAll()); len(reports) > 0; {
			count := fitInEntry(reports)
			if _, err := l.propose(ctx, &fsm.Command{Reports: reports[:count]}); err != nil {
				return err
			}
			reports = reports[count:]
		}
	}
}

// fitInEntry counts the reports, from the first, that make up one entry.
func fitInEntry(reports []fsm.Report) (count int) {
	for size := 0; count < len(reports) && size < entryBytes; count++ {
		r := &reports[count]
		if size += reportBytes + len(r.Node) + len(r.State.Unready); r.State.Outcome != nil {
			size += len(r.State.Outcome.Error) + len(r.State.Outcome.Output)
		}
	}
	return count
}

// news keeps the reports that would change something, so that a node that reconnects writes nothing.
func news(view *fsm.View, reports []fsm.Report) []fsm.Report {
	changing := make(map[uint64]struct{}, len(reports))
	return slices.DeleteFunc(reports, func(r fsm.Report) bool {
		t := view.TaskOn(r.Node, r.Task)
		if t == nil {
			return true
		}
		// After one report, the next may be news even though it matches the view.
		if _, follows := changing[r.Task]; follows {
			return r.State.Validate() != nil
		}
		if !t.Takes(&r.State) {
			return true
		}
		changing[r.Task] = struct{}{}
		return false
	})
}
