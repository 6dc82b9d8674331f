package gossip

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"berth.dev/berth/transport"
)

const (
	// Servers keep every node's envelope. So do about this many other members, to pass it on
	// when the node itself cannot be reached.
	keepersPerNode = 4
	// maxHeldBytes bounds the envelopes that one member keeps.
	maxHeldBytes = 128 << 20

	fetchers     = 4
	maxAnswering = 32
	fetchTimeout = 3 * time.Second
	// fetchSources is how many members are asked for an envelope, the node first. If all fail, it is tried
	// again after refetchAfter.
	fetchSources = 4
	refetchAfter = 30 * time.Second
)

type factsRequest struct {
	NodeID string `msgpack:"n"`
}

type factsAnswer struct {
	Envelope []byte `msgpack:"e"`
}

type heldFacts struct {
	envelope []byte
	digest   [sha256.Size]byte
	sequence uint64
}

// relay fetches the envelopes whose digests gossip announces, and passes them on to whoever asks.
type relay struct {
	pool    *Pool
	streams *transport.MemberStreams
	wake    chan struct{}

	mu        sync.Mutex
	held      map[string]heldFacts
	heldBytes int
	due       map[string]struct{} // nodes to look at now
	missed    map[string]struct{} // and after refetchAfter
}

func newRelay(p *Pool) *relay {
	return &relay{
		pool: p, streams: p.config.Port.FactsStreams(p.config.Key), wake: make(chan struct{}, fetchers),
		held: map[string]heldFacts{}, due: map[string]struct{}{}, missed: map[string]struct{}{},
	}
}

// Announce makes the local member the node that signed this envelope, and gossips its digest.
func (p *Pool) Announce(envelope []byte) error {
	h, err := readHeader(envelope)
	if err != nil {
		return err
	}
	id, digest := transport.NodeID(h.Key[:]), sha256.Sum256(envelope)
	if err := p.relay.hold(id, envelope); err != nil {
		return err
	}
	p.mu.Lock()
	p.self.NodeID, p.self.Digest = id, digest[:]
	p.mu.Unlock()
	signal(p.announce)
	return nil
}

// Envelope gives the latest signed facts heard of a live node, or nil. The caller must verify them
// against the key that it trusts, and must not change them.
func (p *Pool) Envelope(nodeID string) []byte {
	p.relay.mu.Lock()
	defer p.relay.mu.Unlock()
	return p.relay.held[nodeID].envelope
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (r *relay) hold(nodeID string, envelope []byte) error {
	facts, err := verifyRelayed(envelope, nodeID)
	if err != nil {
		return err
	}
	r.mu.Lock()
	old := r.held[nodeID]
	switch size := r.heldBytes - len(old.envelope) + len(envelope); {
	case facts.Sequence < old.sequence:
		err = ErrSequence
	case size > maxHeldBytes:
		err = errors.New("no room for more facts")
	default:
		r.held[nodeID], r.heldBytes = heldFacts{envelope, sha256.Sum256(envelope), facts.Sequence}, size
	}
	r.mu.Unlock()
	if err == nil && !bytes.Equal(old.envelope, envelope) {
		r.pool.changed(nodeID)
	}
	return err
}

func (r *relay) drop(nodeID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heldBytes -= len(r.held[nodeID].envelope)
	delete(r.held, nodeID)
}

func (r *relay) holds(node *member) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	digest := r.held[node.NodeID].digest
	return bytes.Equal(digest[:], node.Digest)
}

// review has the node's envelope fetched or dropped, as gossip now calls for. It does not block.
func (r *relay) review(nodeID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	putBounded(r.due, nodeID, struct{}{})
	signal(r.wake)
}

func (r *relay) nextDue() (nodeID string, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.due {
		delete(r.due, id)
		return id, true
	}
	return "", false
}

func (r *relay) run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer r.streams.Close()
	workers.Go(r.answerRequests)
	for range fetchers {
		workers.Go(func() { r.work(ctx) })
	}
	for {
		select {
		case <-time.After(refetchAfter):
		case <-ctx.Done():
			return
		}
		r.mu.Lock()
		missed := r.missed
		r.missed = map[string]struct{}{}
		r.mu.Unlock()
		for id := range missed {
			r.review(id)
		}
	}
}

func (r *relay) work(ctx context.Context) {
	for ctx.Err() == nil {
		if id, ok := r.nextDue(); ok {
			r.refresh(ctx, id)
			continue
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
		}
	}
}

func (r *relay) refresh(ctx context.Context, nodeID string) {
	p := r.pool
	p.mu.Lock()
	node, members, own := p.table.node(nodeID), len(p.table.live), nodeID == p.self.NodeID
	p.mu.Unlock()
	if own {
		return
	}
	if node == nil || !keeps(p.boot, p.config.ServerID, nodeID, members) {
		r.drop(nodeID)
		return
	}
	if r.holds(node) {
		return
	}
	from := func(address string) bool { return r.fetch(ctx, node, address) }
	if from(node.address) || slices.ContainsFunc(r.keepersOf(node), from) {
		r.review(nodeID) // it may have gone meanwhile
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	putBounded(r.missed, nodeID, struct{}{})
}

// keeps says whether a member keeps a node's envelope. Any member can work that out for any other.
func keeps(boot, serverID, nodeID string, members int) bool {
	sum := sha256.Sum256([]byte(boot + nodeID))
	return serverID != "" || binary.BigEndian.Uint32(sum[:])%uint32(max(1, members)) < keepersPerNode
}

func (r *relay) keepersOf(node *member) (addresses []string) {
	p := r.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.table.live {
		if m.boot != p.boot && m.boot != node.boot && keeps(m.boot, m.ServerID, node.NodeID, len(p.table.live)) {
			if addresses = append(addresses, m.address); len(addresses) == fetchSources-1 {
				break
			}
		}
	}
	return addresses
}

// fetch asks one member, and reports whether the announced envelope is now held.
func (r *relay) fetch(ctx context.Context, node *member, address string) bool {
	envelope, err := r.ask(ctx, address, node.NodeID)
	if err == nil {
		err = r.hold(node.NodeID, envelope)
	}
	if err != nil {
		r.pool.log.Trace("cannot fetch facts", "node", node.NodeID, "from", address, "error", err)
	}
	return r.holds(node)
}

func (r *relay) ask(ctx context.Context, address, nodeID string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	conn, err := r.streams.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	channel := transport.NewChannel[factsAnswer, factsRequest](conn)
	context.AfterFunc(ctx, func() { channel.Close() })
	if err := channel.Send(&factsRequest{NodeID: nodeID}); err != nil {
		return nil, err
	}
	answer, err := channel.RecvAtMost(MaxEnvelope + 16)
	if err != nil {
		return nil, err
	}
	return answer.Envelope, nil
}

func (r *relay) answerRequests() {
	slots := make(chan struct{}, maxAnswering)
	for {
		conn, err := r.streams.Accept()
		if err != nil {
			return
		}
		slots <- struct{}{}
		go func() {
			r.answer(conn)
			<-slots
		}()
	}
}

func (r *relay) answer(conn net.Conn) {
	channel := transport.NewChannel[factsRequest, factsAnswer](conn)
	defer channel.Close()
	defer time.AfterFunc(fetchTimeout, func() { channel.Close() }).Stop()
	if request, err := channel.RecvAtMost(256); err == nil {
		_ = channel.Send(&factsAnswer{Envelope: r.pool.Envelope(request.NodeID)}) // the asker tries another member
	}
}
