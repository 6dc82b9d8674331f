package leader

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/leader/planner"
)

// question reads the planner, between two of its plans.
type question func(*planner.Planner)

// ask returns what read finds, once the planner has seen every change made before the call.
func ask[T any](ctx context.Context, l *Leader, read func(*planner.Planner) (*T, error)) (*T, error) {
	var answer *T
	done := make(chan error, 1)
	q := func(p *planner.Planner) {
		var err error
		answer, err = read(p)
		done <- err
	}
	for questions := l.questions; ; {
		select {
		case questions <- q:
			questions = nil
			l.asked.raise()
		case err := <-done:
			return answer, err
		case <-l.done:
			return nil, fsm.ErrNotLeader
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Why explains a workload, or the task with that name.
func (l *Leader) Why(ctx context.Context, namespace, name string) (*api.Explanation, error) {
	var task *fsm.Task
	key := api.Key(namespace, name)
	if view := l.config.State.View(); view.Workload(key) == nil {
		task, _ = view.Get(api.KindTask, namespace, name).(*fsm.Task)
	}
	return ask(ctx, l, func(p *planner.Planner) (*api.Explanation, error) {
		if answer := p.Why(key, task, time.Now()); answer != nil {
			return answer, nil
		}
		return nil, apierrors.NewNotFound(api.KindWorkload.Resource().GroupResource(), name)
	})
}

// PreviewCommit says what a Commit, which need not be stored, would do now.
func (l *Leader) PreviewCommit(ctx context.Context, c *fsm.Commit, newSecrets []string) (*api.Preview, error) {
	return ask(ctx, l, func(p *planner.Planner) (*api.Preview, error) { return p.PreviewCommit(c, newSecrets, time.Now()) })
}

// PreviewDrain says what draining some nodes together would do now.
func (l *Leader) PreviewDrain(ctx context.Context, request api.DrainPreviewRequest) (*api.Preview, error) {
	return ask(ctx, l, func(p *planner.Planner) (*api.Preview, error) { return p.PreviewDrain(request, time.Now()), nil })
}
