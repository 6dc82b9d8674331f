package leader

import (
	"context"
	"slices"

	"berth.dev/berth/fsm"
)

const (
	// queuedReports bounds the messages that wait for Raft. Past it, sessions stop reading.
	queuedReports = 4096
	// reportsPerEntry closes an entry of the log.
	reportsPerEntry = 4096
)

// storeReports proposes one entry at a time, holding all that arrived while the last was in flight.
func (l *Leader) storeReports(ctx context.Context) error {
	for {
		var reports []fsm.Report
		select {
		case reports = <-l.reports:
		case <-ctx.Done():
			return ctx.Err()
		}
		for len(reports) < reportsPerEntry && len(l.reports) > 0 {
			reports = append(reports, <-l.reports...)
		}
		for entry := range slices.Chunk(news(l.config.State.View(), reports), reportsPerEntry) {
			if _, err := l.propose(ctx, &fsm.Command{Reports: entry}); err != nil {
				return err
			}
		}
	}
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
