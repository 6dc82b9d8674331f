package uplink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"berth.dev/berth/transport"
)

const (
	maxCalls = 4096
	// The bits of a call's ID above callBits count the agent's runs, so that IDs always rise.
	callBits = 30
)

// The errors of a checkpoint call. After any other, nothing was done, and it may be tried again.
var (
	ErrRefused        = errors.New("refused")
	ErrOutcomeUnknown = errors.New("the checkpoint may or may not have been stored")
)

type call struct {
	transport.CheckpointCall
	// sentOn is the latest of the sessions that carried it, and sends is their number.
	sentOn *session
	sends  int
	answer chan *transport.CheckpointAnswer
}

// GetCheckpoint asks the leader for the checkpoint of a task's index.
func (l *Link) GetCheckpoint(ctx context.Context, task uint64) (data []byte, found bool, err error) {
	answer, err := l.call(ctx, &call{Task: task})
	if err != nil {
		return nil, false, err
	}
	return answer.Data, answer.Found, nil
}

// PutCheckpoint returns nil once Raft has the checkpoint. It carries on through changes of leader until ctx ends.
func (l *Link) PutCheckpoint(ctx context.Context, task uint64, data []byte) error {
	c := &call{Task: task, Put: true, Data: data}
	_, err := l.call(ctx, c)
	if refused := errors.Is(err, ErrRefused); refused && c.sends > 1 || err != nil && !refused && c.sends > 0 {
		return fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
	}
	return err
}

// call sends nothing more once it has returned.
func (l *Link) call(ctx context.Context, c *call) (*transport.CheckpointAnswer, error) {
	if err := l.addCall(c); err != nil {
		return nil, err
	}
	defer l.removeCall(func(other *call) bool { return other == c })
	select {
	case answer := <-c.answer:
		if answer.Refusal != "" {
			return nil, fmt.Errorf("%w: %s", ErrRefused, answer.Refusal)
		}
		return answer, nil
	case <-ctx.Done():
		return nil, errors.New("no leader answered in time")
	}
}

func (l *Link) addCall(c *call) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.calls) >= maxCalls {
		return fmt.Errorf("%d checkpoints are already waiting for the leader", maxCalls)
	}
	c.answer = make(chan *transport.CheckpointAnswer, 1)
	l.calls = append(l.calls, c)
	l.signal()
	return nil
}

func (l *Link) removeCall(matches func(*call) bool) (removed *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.calls, matches); i >= 0 {
		removed = l.calls[i]
		l.calls = slices.Delete(l.calls, i, i+1)
	}
	return removed
}

func (l *Link) answerCall(answer *transport.CheckpointAnswer) {
	if c := l.removeCall(func(c *call) bool { return c.sends > 0 && c.ID == answer.ID }); c != nil {
		c.answer <- answer
	}
}

// nextCall is the oldest call that the session has not carried. It needs l.mu.
func (l *Link) nextCall(s *session) *transport.CheckpointCall {
	for _, c := range l.calls {
		if c.sentOn != s {
			l.callID++
			c.ID, c.sentOn, c.sends = l.callID, s, c.sends+1
			return new(c.CheckpointCall)
		}
	}
	return nil
}
