package leader

import (
	"context"
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/leader/planner"
)

// plan drives the planner. One Plan is in flight at a time, and what arrives meanwhile makes up the next.
func (l *Leader) plan(ctx context.Context) error {
	p := l.newPlanner()
	for ctx.Err() == nil {
		var answer question
		select {
		case answer = <-l.questions: // before the changes, so that it sees all that its caller has
		default:
		}
		batch, err := l.config.State.Changes(p.Revision())
		for err != nil {
			p = l.newPlanner()
			l.fleet.resendVitals()
			batch, err = l.config.State.Changes(p.Revision())
		}
		now := time.Now()
		p.Observe(batch, now)
		for _, v := range l.fleet.takeVitals() {
			p.SetVitals(v.node, v.Vitals, v.at)
		}
		if answer != nil {
			answer(p)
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

func (l *Leader) newPlanner() *planner.Planner {
	return planner.New(l.config.State.View(), time.Now()).OpenSecretsWith(l.config.Secrets)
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
