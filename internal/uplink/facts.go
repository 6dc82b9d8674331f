package uplink

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/gossip"
)

const (
	resignAfter = gossip.FactsTTL * 8 / 10
	// sequenceBits of a sequence count the signings of one run.
	sequenceBits = 28
)

type signedFacts struct {
	// text is JSON, so that it shares nothing with the caller of SetFacts.
	text     []byte
	envelope []byte
	sequence uint64
	signed   time.Time
	err      error // of the latest SetFacts
}

// SetFacts signs and sends the facts, if they have changed.
func (l *Link) SetFacts(facts api.Facts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text, err := json.Marshal(&facts)
	if err == nil && !bytes.Equal(text, l.facts.text) {
		err = l.sign(text, time.Now())
	}
	if l.facts.err = err; err != nil {
		l.log.Error("cannot sign the node's facts", "error", err)
	}
	l.signal()
}

// sign needs l.mu.
func (l *Link) sign(text []byte, now time.Time) error {
	var facts api.Facts
	if err := json.Unmarshal(text, &facts); err != nil {
		return err
	}
	sequence := l.facts.sequence + 1
	envelope, err := gossip.SignFacts(l.key, sequence, now, &facts)
	if err != nil {
		return err
	}
	l.facts = signedFacts{text: text, envelope: envelope, sequence: sequence, signed: now}
	if l.pool != nil {
		return l.pool.Announce(envelope)
	}
	return nil
}

// refreshFacts signs them again when that is due. It needs l.mu.
func (l *Link) refreshFacts(now time.Time) {
	if now.Sub(l.facts.signed) < resignAfter {
		return
	}
	if err := l.sign(l.facts.text, now); err != nil {
		l.log.Error("cannot sign the node's facts", "error", err)
	}
}

func (l *Link) awaitFacts(ctx context.Context) error {
	for {
		l.mu.Lock()
		facts := l.facts
		l.mu.Unlock()
		if facts.envelope != nil {
			return nil
		}
		if facts.err != nil {
			return fmt.Errorf("sign the node's facts: %w", facts.err)
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return nil
		}
	}
}
