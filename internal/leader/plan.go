package leader

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/leader/planner"
)

// plan drives the planner. One Plan is in flight at a time, and what arrives meanwhile makes up the next.
func (l *Leader) plan(ctx context.Context) error {
	p := planner.New(l.config.State.View(), time.Now())
	for ctx.Err() == nil {
		batch, err := l.config.State.Changes(p.Revision())
		if err != nil {
			p = planner.New(l.config.State.View(), time.Now())
			l.fleet.resendVitals()
			continue
		}
		now := time.Now()
		p.Observe(batch, now)
		for _, v := range l.fleet.takeVitals() {
			p.SetVitals(v.node, v.Vitals, v.at)
		}
		select {
		case q := <-l.questions:
			q.answer <- p.Why(q.key, q.task, now)
		default:
		}
		plan := p.Plan(now)
		l.heldNodes.Store(int64(p.HeldNodes()))
		if plan != nil {
			if l.config.Planned != nil {
				l.config.Planned(time.Since(now))
			}
			result, err := l.propose(ctx, &fsm.Command{Plan: plan})
			if err != nil {
				return err
			}
			p.Applied(result.Declined)
		} else if !p.Busy() {
			l.idle(ctx, p, batch.Next)
		}
	}
	return ctx.Err()
}

// idle waits until the planner may have something to do, or has a question to answer.
func (l *Leader) idle(ctx context.Context, p *planner.Planner, changed <-chan struct{}) {
	var alarm <-chan time.Time
	if wake := p.Wake(); !wake.IsZero() {
		alarm = time.After(time.Until(wake))
	}
	var renewed signal
	if p.Waiting() {
		renewed = l.fleet.renewed
	}
	select {
	case <-changed:
	case <-alarm:
	case <-renewed:
	case <-l.asked:
	case <-ctx.Done():
	}
}

type question struct {
	key    string
	task   *fsm.Task
	answer chan *api.Explanation
}

// Why explains a workload, or the task with that name.
func (l *Leader) Why(ctx context.Context, namespace, name string) (*api.Explanation, error) {
	q := question{key: api.Key(namespace, name), answer: make(chan *api.Explanation, 1)}
	if view := l.config.State.View(); view.Workload(q.key) == nil {
		q.task, _ = view.Get(api.KindTask, namespace, name).(*fsm.Task)
	}
	for questions := l.questions; ; {
		select {
		case questions <- q:
			questions = nil
			l.asked.raise()
		case answer := <-q.answer:
			if answer == nil {
				return nil, apierrors.NewNotFound(api.KindWorkload.Resource().GroupResource(), name)
			}
			return answer, nil
		case <-l.done:
			return nil, fsm.ErrNotLeader
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
