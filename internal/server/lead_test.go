package server

import (
	"maps"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apitest"
	"berth.dev/berth/transport"
)

func TestAFullClusterTakesBackItsOwnNodesAndNoMore(t *testing.T) {
	defer maps.Copy(fsm.Caps, maps.Clone(fsm.Caps))
	fsm.Caps[api.KindNode] = 1
	cluster := apitest.New(t)
	cluster.AddNode("n1")
	// It does not lead, so a node that is admitted gets only as far as the proposal.
	s := &server{state: cluster.State(), router: newRouter(nil)}
	for name, want := range map[string]string{"n1": fsm.ErrNotLeader.Error(), "n2": "would pass the limit of 1"} {
		if err := s.enrol(t.Context(), transport.Peer{Name: name}, transport.TokenClaims{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gets %v, want %s", name, err, want)
		}
	}
}
