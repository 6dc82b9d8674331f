package leader

import (
	"context"
	"errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

// checkpointsPerEntry bounds an entry of the log at 1 MiB, and the calls that wait for the next one.
const checkpointsPerEntry = 16

func (l *Leader) queueCheckpoint(s *session, call *transport.CheckpointCall) error {
	if len(call.Data) > api.MaxCheckpointBytes {
		return errors.New("it sent a checkpoint that is too large")
	}
	if s.checkpoints == nil {
		s.checkpoints = make(chan *transport.CheckpointCall, checkpointsPerEntry)
		s.storing.Go(func() { l.storeCheckpoints(s) })
	}
	select {
	case s.checkpoints <- call:
	case <-s.ctx.Done():
	}
	return nil
}

// storeCheckpoints takes a session's calls through the log, in order.
func (l *Leader) storeCheckpoints(s *session) {
	defer s.end()
	for s.ctx.Err() == nil {
		var ids []uint64
		var calls []fsm.CheckpointCall
		for len(calls) == 0 || len(calls) < checkpointsPerEntry && len(s.checkpoints) > 0 {
			select {
			case call := <-s.checkpoints:
				ids, calls = append(ids, call.ID), append(calls, fsm.CheckpointCall{Node: s.member.name, Task: call.Task, Put: call.Put, Data: call.Data})
			case <-s.ctx.Done():
				return
			}
		}
		// The entry is seen through, so that it cannot land after a call on the node's next session.
		result, err := l.propose(context.WithoutCancel(s.ctx), &fsm.Command{Checkpoints: calls})
		if err != nil {
			return
		}
		for i, r := range result.Checkpoints {
			s.answer(s.ctx, &transport.LeaderMessage{Checkpoint: &transport.CheckpointAnswer{ID: ids[i], Refusal: r.Refusal, Found: r.Found, Data: r.Data}})
		}
	}
}
