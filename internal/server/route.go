package server

import (
	"context"
	"net/http"
	"sync"

	"berth.dev/berth/internal/leader"
	"berth.dev/berth/internal/server/quorum"
)

// route says where the cluster's work is done now. With neither here nor there set, there is no leader.
type route struct {
	// here is set while this server leads and is ready to.
	here *leadership
	// there is the leader, when it is another server, and link carries requests to it.
	there quorum.Server
	link  *http.Transport

	// ctx ends when the route is replaced.
	ctx context.Context
	end context.CancelFunc
}

type leadership struct {
	term   *quorum.Term
	leader *leader.Leader
}

// router holds the current route.
type router struct {
	connect func(quorum.Server) *http.Transport

	mu      sync.Mutex
	current *route
}

func newRouter(connect func(quorum.Server) *http.Transport) *router {
	r := &router{connect: connect, current: new(route)}
	r.current.ctx, r.current.end = context.WithCancel(context.Background())
	return r
}

func (r *router) route() *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

func (r *router) setHere(here *leadership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(here, r.current.there)
}

func (r *router) setThere(there quorum.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(r.current.here, there)
}

func (r *router) replace(here *leadership, there quorum.Server) {
	old := r.current
	if here == old.here && there == old.there {
		return
	}
	next := &route{here: here, there: there}
	next.ctx, next.end = context.WithCancel(context.Background())
	if there.ID != "" {
		next.link = r.connect(there)
	}
	r.current = next
	old.end()
	if old.link != nil {
		old.link.CloseIdleConnections()
	}
}

// followLeader keeps the route pointed at whichever other server leads.
func (s *server) followLeader(ctx context.Context) {
	defer s.router.setThere(quorum.Server{})
	for {
		changed := s.quorum.LeaderChanged()
		there, _ := s.quorum.Leader()
		if there.ID == s.id {
			there = quorum.Server{}
		}
		s.router.setThere(there)
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
