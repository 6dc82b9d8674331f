package cli

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

// maxFollowed bounds the tasks whose output is followed at once. Others wait their turn.
const maxFollowed = 1000

var (
	errWorkloadDeleted = errors.New("the workload was deleted")
	errWorkloadEnded   = errors.New("the workload has ended")
)

// follower prints the output of a workload's tasks as they start.
type follower struct {
	*logPrinter
	workload *api.Workload
	abort    context.CancelCauseFunc
	streams  sync.WaitGroup
	turns    chan struct{}
	started  map[string]bool
	last     api.WorkloadStatus
}

// ending is the last state of a Batch workload. Not every finished task is kept.
type ending struct {
	status api.WorkloadStatus
	tasks  []api.Task
}

// followWorkload returns once a Batch workload has ended and all its output is printed.
func (p *logPrinter) followWorkload(ctx context.Context, workload *api.Workload, tail int64) (*ending, error) {
	f := &follower{logPrinter: p, workload: workload, turns: make(chan struct{}, maxFollowed), started: map[string]bool{}}
	p.prefixed.Store(workload.Spec.ReplicaCount() > 1 || workload.Spec.Mode == api.ModePerNode)
	ctx, f.abort = context.WithCancelCause(ctx)
	defer f.streams.Wait()
	defer f.abort(nil)

	watches, watching := errgroup.WithContext(ctx)
	watches.Go(func() error { return f.awaitEnd(watching) })
	watches.Go(func() error {
		for event, err := range p.client.Watch[api.Task](watching, workload.Namespace, client.OfWorkload(workload.Name)) {
			switch {
			case err != nil:
				return err
			case event.Type == client.Synced:
				tail = 0 // later tasks are new, and are printed whole
			case event.Type == client.Deleted:
				delete(f.started, event.Object.Name)
			default:
				f.start(ctx, event.Object, tail)
			}
		}
		return nil
	})
	if err := watches.Wait(); !errors.Is(err, errWorkloadEnded) {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	// The watch of tasks may be behind that of the workload.
	tasks, err := tasksOf(ctx, p.client, workload)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	for i := range tasks {
		f.start(ctx, &tasks[i], tail)
	}
	f.streams.Wait()
	return &ending{f.last, tasks}, context.Cause(ctx)
}

func (f *follower) start(ctx context.Context, task *api.Task, tail int64) {
	if f.started[task.Name] || task.Status.Attempt == 0 || !owns(f.workload, task) {
		return
	}
	if f.started[task.Name] = true; len(f.started) > 1 {
		f.prefixed.Store(true)
	}
	if len(f.started) == maxFollowed+1 {
		f.app.progressf("Following at most %d tasks at a time.", maxFollowed)
	}
	f.streams.Go(func() {
		f.turns <- struct{}{}
		defer func() { <-f.turns }()
		if err := f.print(ctx, task, api.LogOptions{Follow: true, TailLines: tail}); errors.Is(err, errCannotPrint) {
			f.abort(err)
		} else if err != nil && ctx.Err() == nil {
			f.app.progressf("%v", err)
		}
	})
}

// awaitEnd says why the workload waits, whenever that changes. It always returns an error.
func (f *follower) awaitEnd(ctx context.Context) error {
	exists, waiting := false, ""
	for event, err := range f.client.Watch[api.Workload](ctx, f.workload.Namespace, client.Named(f.workload.Name)) {
		switch {
		case err != nil:
			return err
		case event.Type == client.Synced && exists:
			continue
		case event.Type == client.Synced, event.Type == client.Deleted, event.Object.UID != f.workload.UID:
			return errWorkloadDeleted
		case hasEnded(event.Object):
			f.last = event.Object.Status
			return errWorkloadEnded
		}
		exists = true
		if now := conditionMessage(event.Object.Status.Conditions, api.ConditionWaiting); now != waiting {
			if waiting = now; now != "" {
				f.app.progressf("%s: waiting: %s", f.workload.Name, now)
			}
		}
	}
	return errWorkloadDeleted
}

// hasEnded reports whether a Batch workload will start no further task.
func hasEnded(workload *api.Workload) bool {
	spec, status := &workload.Spec, &workload.Status
	if spec.Mode != api.ModeBatch || spec.Schedule != nil || status.ObservedGeneration != workload.Generation || status.Replicas > 0 {
		return false
	}
	return status.Succeeded+status.Failed >= spec.ReplicaCount() || spec.Placement.Gang && status.Failed > 0
}
