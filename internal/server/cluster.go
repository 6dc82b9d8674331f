package server

import (
	"cmp"
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
)

const defaultTokenTTL = 24 * time.Hour

// The methods in this file are the cluster as the API server sees it.
var _ apiserver.Cluster = (*server)(nil)

func (s *server) State() *fsm.FSM { return s.state }

func (s *server) Leader() apiserver.Leader {
	if here := s.router.route().here; here != nil {
		return here.leader
	}
	return nil
}

func (s *server) Linearize(ctx context.Context) error {
	if here := s.router.route().here; here != nil {
		return here.term.Linearize(ctx)
	}
	return fsm.ErrNotLeader
}

// Propose is for clients' writes, which stop before the leader's own when a disk fills.
func (s *server) Propose(ctx context.Context, command *fsm.Command) (fsm.Result, error) {
	here := s.router.route().here
	if here == nil {
		return fsm.Result{}, fsm.ErrNotLeader
	}
	if err := here.term.Room(); err != nil {
		return fsm.Result{}, apiserver.Refusal(http.StatusInsufficientStorage, "DiskFull", err.Error())
	}
	return s.monitor.Timed(here.term.ProposeForClient)(ctx, command)
}

func (s *server) Status(ctx context.Context) api.ClusterStatus {
	status := s.quorum.Status(ctx)
	summary := s.state.View().Summary()
	status.Nodes, status.Workloads, status.Tasks = summary.Nodes, summary.Workloads, summary.Tasks
	if here := s.router.route().here; here != nil {
		status.Warnings = append(status.Warnings, here.leader.Warnings()...)
	}
	return status
}

func (s *server) CreateToken(request api.TokenRequest) (api.Token, error) {
	token, err := s.config.Secret.NewToken(cmp.Or(request.Trust, api.TrustPaired), time.Now().Add(request.TTL.Or(defaultTokenTTL)))
	if err != nil {
		return api.Token{}, apierrors.NewBadRequest(err.Error())
	}
	return api.Token{ID: token.ID(), Token: token.Text()}, nil
}
