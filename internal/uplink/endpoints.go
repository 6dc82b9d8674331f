package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

const (
	maxQueries   = 1024
	queryTimeout = 10 * time.Second
)

// ErrNoWorkload is the answer of Endpoints for a workload that the task's namespace does not have.
var ErrNoWorkload = errors.New("no such workload")

type query struct {
	transport.EndpointsQuery
	// sentOn is the session that carried it. Another one must ask again.
	sentOn *session
	answer chan *transport.EndpointsAnswer
}

// Endpoints asks the leader for a workload's ready endpoints, in the namespace of one of the node's tasks.
func (l *Link) Endpoints(ctx context.Context, task uint64, workload string) ([]api.Endpoint, error) {
	if len(workload) > api.MaxWorkloadName {
		return nil, ErrNoWorkload
	}
	q := &query{Task: task, Workload: workload, answer: make(chan *transport.EndpointsAnswer, 1)}
	if !l.addQuery(q) {
		return nil, fmt.Errorf("%d questions to the leader are already waiting", maxQueries)
	}
	defer l.removeQuery(q.ID)
	select {
	case answer := <-q.answer:
		if !answer.Found {
			return nil, ErrNoWorkload
		}
		return answer.Endpoints, nil
	case <-time.After(queryTimeout):
		return nil, fmt.Errorf("no leader answered within %s", queryTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *Link) addQuery(q *query) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queries) >= maxQueries {
		return false
	}
	if l.queries == nil {
		l.queries = map[uint64]*query{}
	}
	l.queryID++
	q.ID, l.queries[l.queryID] = l.queryID, q
	l.signal()
	return true
}

func (l *Link) removeQuery(id uint64) *query {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.queries[id]
	delete(l.queries, id)
	return q
}

// nextQuery needs l.mu.
func (l *Link) nextQuery(s *session) *transport.EndpointsQuery {
	for _, q := range l.queries {
		if q.sentOn != s {
			q.sentOn = s
			return &q.EndpointsQuery
		}
	}
	return nil
}
