package uplink

import (
	"context"
	"fmt"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

// maxPrepares bounds the Commits that a node checks at once. Past it, one is refused.
const maxPrepares = 256

// prepare has the node check its part in a Commit, while the session goes on.
func (s *session) prepare(ctx context.Context, p *transport.Prepare) {
	if s.prepares.Add(1) > maxPrepares {
		s.sendReceipt(ctx, p.ID, fmt.Errorf("the node is already checking %d commits", maxPrepares))
		return
	}
	go func() {
		select {
		case <-s.opened: // the node must know which ports its own tasks hold
			s.sendReceipt(ctx, p.ID, s.check(ctx, p))
		case <-ctx.Done():
		}
	}()
}

func (s *session) check(ctx context.Context, p *transport.Prepare) error {
	for _, check := range p.Checks {
		if check.Template < 0 || int(check.Template) >= len(p.Templates) {
			return fmt.Errorf("the leader asked about template %d, and did not send it", check.Template)
		}
	}
	return s.node.Prepare(ctx, p)
}

func (s *session) sendReceipt(ctx context.Context, id uint64, refusal error) {
	defer s.prepares.Add(-1)
	receipt := &transport.Receipt{ID: id, Boot: s.link.boot, Protocol: transport.ProtocolVersion}
	if refusal != nil {
		receipt.Refusal = api.OutcomeText(refusal.Error())
	}
	select {
	case s.receipts <- receipt:
	case <-ctx.Done():
	}
}
