package uplink

import (
	"context"
	"errors"
	"testing"
	"unicode/utf8"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

func TestReceipts(t *testing.T) {
	c := startCluster(t, 1)
	startNode(t, c.config())
	s := c.session()
	s.assign(transport.Assignments{Full: true})
	for id, p := range []transport.Prepare{{}, {Checks: make([]transport.Check, 1)}, {Checks: make([]transport.Check, 1), Templates: make([]transport.Template, 1)}} {
		p.ID = uint64(id)
		s.send(transport.LeaderMessage{Prepare: &p})
		r := s.await(func(m *transport.NodeMessage) bool { return m.Receipt != nil }).Receipt
		if r.ID != p.ID || r.Boot == "" || r.Boot != s.first.Boot || r.Protocol != transport.ProtocolVersion ||
			(r.Refusal == "") != (id == 0) || len(r.Refusal) > api.MaxOutcomeText || !utf8.ValidString(r.Refusal) {
			t.Errorf("%+v got %+v", p, r)
		}
	}
}

func TestALeaseCountsFromWhenItsRenewalWasSent(t *testing.T) {
	c := startCluster(t, 1)
	before := uptime.Now()
	n := startNode(t, c.config())
	s := c.session()
	heard := uptime.Now()
	for _, sequence := range []uint64{0, 1 << 40, s.first.Renewal.Sequence} { // the node never sent the first two
		s.send(transport.LeaderMessage{Lease: &transport.Lease{Sequence: sequence, Tasks: []uint64{1}}})
	}
	s.assign(transport.Assignments{Full: true})
	n.wantAssigned("0 full")
	if from := receive(t, "a lease", n.leased).Add(-transport.LeaseDuration); from < before || from > heard || len(n.leased) > 0 {
		t.Errorf("the lease counts from %d, want from %d to %d; %d more came", from, before, heard, len(n.leased))
	}
}

func TestCheckpointCallsTellRefusalsFromUnknownOutcomes(t *testing.T) {
	c := startCluster(t, 1)
	n := startNode(t, c.config())
	s := c.session()
	put := func(ctx context.Context) <-chan error {
		result := make(chan error, 1)
		go func() { result <- n.PutCheckpoint(ctx, 1, []byte("state")) }()
		return result
	}
	var lastID uint64
	hear := func() {
		t.Helper()
		call := s.await(func(m *transport.NodeMessage) bool { return m.Checkpoint != nil }).Checkpoint
		if call.ID <= lastID || !call.Put || string(call.Data) != "state" {
			t.Fatalf("after call %d came %+v", lastID, call)
		}
		lastID = call.ID
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := <-put(ended); err == nil || errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("a put that was never sent gave %v", err)
	}
	s.assign(transport.Assignments{Full: true})
	for _, step := range []struct {
		reconnect bool
		refusal   string
		want      error
	}{{false, "", nil}, {false, "no", ErrRefused}, {true, "", nil}, {true, "no", ErrOutcomeUnknown}} {
		result := put(t.Context())
		if hear(); step.reconnect {
			s.Close()
			s = c.session()
			s.assign(transport.Assignments{Full: true})
			hear()
		}
		s.send(transport.LeaderMessage{Checkpoint: &transport.CheckpointAnswer{ID: lastID, Refusal: step.refusal}})
		if err := receive(t, "the result", result); !errors.Is(err, step.want) {
			t.Errorf("%+v gave %v", step, err)
		}
	}
	impatient, cancel := context.WithCancel(t.Context())
	result := put(impatient)
	hear()
	cancel()
	if err := <-result; !errors.Is(err, ErrOutcomeUnknown) {
		t.Errorf("a put that was sent and given up gave %v", err)
	}
}
