package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"berth.dev/berth/fsm"
)

// Why a server was not removed.
var (
	ErrNoSuchServer = errors.New("the quorum has no such server")
	ErrUnsafe       = errors.New("the quorum cannot do without it")
)

// errRemoved ends Run without a failure.
var errRemoved = errors.New("this server was removed from the quorum")

// checkRemoval finds the member, and requires the voters that would be left to have a quorum that answers.
func checkRemoval(name string, members []Member, reports reports) (Member, error) {
	at := slices.IndexFunc(members, func(m Member) bool { return NameOf(m.ID) == name })
	if at < 0 {
		return Member{}, fmt.Errorf("%w: %q; `berth status` lists them", ErrNoSuchServer, name)
	}
	var voters, answering int
	for i, m := range members {
		if m.Voter && i != at {
			if voters++; reports[m.ID] != nil {
				answering++
			}
		}
	}
	switch {
	case voters == 0:
		return Member{}, fmt.Errorf("%w: %s is the only voter", ErrUnsafe, name)
	case answering <= voters/2:
		return Member{}, fmt.Errorf("%w: without %s, %d of %d voters would answer; first bring back or remove those that are down", ErrUnsafe, name, answering, voters)
	}
	return members[at], nil
}

// Remove takes a server out of the quorum for good. If it is running, mayStop can object; otherwise it stops.
// A leader that is to go hands over instead, and returns fsm.ErrNotLeader for the caller to ask its heir.
func (t *Term) Remove(ctx context.Context, name string, mayStop func() error) error {
	q := t.q
	if err := t.changing.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("%w: %w", fsm.ErrNotLeader, err)
	}
	defer t.changing.Release(1)
	if err := t.Linearize(ctx); err != nil {
		return err
	}
	members := q.members()
	reports := q.survey(ctx, everyone(members, nil), askTimeout).of(q.dir.lineage())
	member, err := checkRemoval(name, members, reports)
	if err == nil && reports[member.ID] != nil {
		err = mayStop()
	}
	switch {
	case err != nil:
		return err
	case member.ID == q.id:
		q.handOverTo(q.heir(reports, len(q.voters())-1))
		return fsm.ErrNotLeader
	}
	running := q.Find(member.ID)
	if err := q.makeChange(t.ctx, change{removeMember, member}); err != nil {
		return fmt.Errorf("%w: %w", fsm.ErrOutcomeUnknown, err)
	}
	if reports[member.ID] != nil {
		_ = q.dismiss(t.ctx, running) // If it does not hear, it is told when it is next seen.
	}
	return nil
}

// dismiss tells a server that it is no member any more, and waits until it has stored that.
func (q *Quorum) dismiss(ctx context.Context, server Server) error {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	conn, err := q.config.Dial(ctx, server)
	if err != nil {
		return err
	}
	line := q.peers.open(conn)
	defer line.channel.Close()
	if line.ask(ctx, &question{Dismissed: true}) == nil {
		return errSilent
	}
	return nil
}

// retire marks the directory, so that its server takes no part again, and returns why.
func (q *Quorum) retire(reason string) error {
	return errors.Join(q.dir.update(func(i *identity) { i.Retired = reason }), retirement(reason))
}

func retirement(reason string) error {
	return fmt.Errorf("%s; empty it to join as a new member", reason)
}
