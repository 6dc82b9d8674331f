package quorum

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// snapshotRetry is the pause after a failed snapshot.
	snapshotRetry = 5 * time.Second
	// A server that waits for another's snapshot asks again after turnPause, and for maxTurnWait at most.
	turnPause   = 100 * time.Millisecond
	maxTurnWait = 30 * time.Second
)

// compactLog takes a snapshot whenever the log has outgrown its budget.
func (q *Quorum) compactLog(ctx context.Context) {
	for {
		if latest, _ := q.store.snapshots.latest(); latest != nil {
			q.machine.fitBudget(latest.Size)
		}
		select {
		case <-ctx.Done():
			return
		case <-q.machine.due:
		}
		keepFrom, times := q.machine.overBudget()
		if times == 0 {
			continue
		}
		q.snapshotDue.Store(time.Now().UnixNano())
		q.awaitTurn(ctx)
		for ctx.Err() == nil {
			err := q.snapshot(ctx, keepFrom)
			if err == nil || !sleep(ctx, snapshotRetry) {
				break
			}
			q.log.Error("could not take a snapshot; trying again", "error", err)
		}
		q.snapshotDue.Store(0)
	}
}

// awaitTurn lets the servers whose snapshots fell due earlier finish them, so that a quorum is always free to write.
// It waits no longer than it takes the log to grow by another budget.
func (q *Quorum) awaitTurn(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxTurnWait)
	defer cancel()
	for !snapshotsNext(q.id, q.survey(ctx, q.voters(), askTimeout)) {
		if _, times := q.machine.overBudget(); times > 1 || !sleep(ctx, turnPause) {
			return
		}
	}
}

func snapshotsNext(self string, reports reports) bool {
	own := reports[self].SnapshotDue
	for _, r := range reports {
		if r.SnapshotDue != 0 && cmp.Or(cmp.Compare(r.SnapshotDue, own), cmp.Compare(r.ID, self)) < 0 {
			return false
		}
	}
	return true
}

// snapshot stores the state, and drops the log up to keepFrom. At other times no trailing log is
// asked for, so that a follower which is sent a snapshot keeps none of the entries that it replaces.
func (q *Quorum) snapshot(ctx context.Context, keepFrom uint64) error {
	node := q.raft()
	trail := func(entries uint64) error {
		config := node.ReloadableConfig()
		config.TrailingLogs = entries
		return node.ReloadConfig(config)
	}
	last := node.LastIndex()
	if err := trail(last - min(keepFrom, last)); err != nil {
		return err
	}
	return errors.Join(await(ctx, node.Snapshot()), trail(0))
}

// snapshotOnExit leaves the next start nothing to replay. It is no loss if there is none to take.
func (q *Quorum) snapshotOnExit() {
	if q.store.disk.full.Load() || q.writes.stalled() {
		return
	}
	last := q.raft().LastIndex()
	if err := q.snapshot(context.Background(), last-min(last, maxAppendEntries)); err != nil {
		q.log.Debug("took no snapshot on the way out", "reason", err)
	}
}
