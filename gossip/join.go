package gossip

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"berth.dev/berth/transport"
)

const (
	// A member that sees no other server looks quickly at first. Otherwise it only mends partitions.
	eagerEvery  = 150 * time.Millisecond
	eagerRounds = 100
	mendEvery   = 2 * time.Second
	// Past this many members the rounds slow down in proportion, so that the load on a seed stays level.
	smallPool = 32

	dialTimeout = 3 * time.Second
	// maxSeedAddresses bounds how many of a DNS name's addresses are tried in one round.
	maxSeedAddresses = 16
	lostPerRound     = 2
	// An address that has been lost for longLost is tried in one round of longLostOdds.
	longLost        = 10 * time.Minute
	longLostOdds    = 15
	forgetLostAfter = 24 * time.Hour
	// A seed that answers under an address which it does not advertise cannot be seen to be live.
	aliasRest = 5 * time.Minute
)

// errSelf marks a seed that stands only for the local member.
var errSelf = errors.New("it is this member")

// joiner keeps trying the seeds and lost members that are not live: memberlist never looks for one again.
type joiner struct {
	pool  *Pool
	seeds []string
	tried chan struct{}

	mu      sync.Mutex
	busy    map[string]bool
	results map[string]error // by seed, of its latest try
	resting map[string]time.Time
}

func newJoiner(p *Pool) (*joiner, error) {
	j := &joiner{pool: p, tried: make(chan struct{}), busy: map[string]bool{}, results: map[string]error{}, resting: map[string]time.Time{}}
	for _, seed := range p.config.Join {
		if seed = strings.TrimSpace(seed); seed == "" {
			continue
		}
		host, port, err := transport.SplitAddress(seed, transport.DefaultPort)
		if err != nil || host == "" || port == 0 {
			return nil, fmt.Errorf("--join: %q is not an address of the form HOST or HOST:PORT", seed)
		}
		j.seeds = append(j.seeds, seed)
	}
	for _, address := range p.config.Known {
		p.table.lost[address] = time.Now()
	}
	return j, nil
}

// Tried is closed once each address of Join has been tried.
func (p *Pool) Tried() <-chan struct{} { return p.joiner.tried }

// Shunned returns an error that wraps transport.ErrForeign if every other member in Join has another gossip key.
func (p *Pool) Shunned() error {
	j := p.joiner
	j.mu.Lock()
	defer j.mu.Unlock()
	var foreign error
	for _, seed := range j.seeds {
		switch err := j.results[seed]; {
		case errors.Is(err, transport.ErrForeign):
			foreign = fmt.Errorf("the member at %s: %w", seed, transport.ErrForeign)
		case !errors.Is(err, errSelf):
			return nil
		}
	}
	return foreign
}

func (j *joiner) run(ctx context.Context) {
	// Tries are not waited for: one that is inside memberlist cannot be interrupted.
	var first sync.WaitGroup
	for _, seed := range j.seeds {
		first.Go(func() { j.trySeed(ctx, seed) })
	}
	go func() {
		first.Wait()
		close(j.tried)
	}()
	for lonelyRounds := 0; ; lonelyRounds++ {
		for _, address := range j.pickLost() {
			go j.exclusively(address, func() { _ = j.join(ctx, address) })
		}
		changed := j.pool.ServersChanged()
		members, lonely := j.company()
		wait := mendEvery
		if !lonely {
			lonelyRounds = 0
		} else if lonelyRounds < eagerRounds {
			wait = eagerEvery
		}
		if members > smallPool {
			wait, changed = wait*time.Duration(members)/smallPool, nil
		}
		select {
		case <-time.After(wait/2 + rand.N(wait)):
		case <-changed:
		case <-ctx.Done():
			return
		}
		for _, seed := range j.seeds {
			go j.trySeed(ctx, seed)
		}
	}
}

// company counts the live members, and says whether no other one is a server.
func (j *joiner) company() (members int, lonely bool) {
	p := j.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	others := len(p.table.servers)
	if p.config.ServerID != "" {
		others--
	}
	return len(p.table.live), others <= 0
}

func (j *joiner) pickLost() (picked []string) {
	p := j.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	// The order of a map is random enough for each address to get its turn.
	for address, since := range p.table.lost {
		switch age := time.Since(since); {
		case len(picked) == lostPerRound:
			return picked
		case age > forgetLostAfter:
			delete(p.table.lost, address)
		case age < longLost || rand.N(longLostOdds) == 0:
			picked = append(picked, address)
		}
	}
	return picked
}

// exclusively skips the try if one for the same target is still under way.
func (j *joiner) exclusively(target string, try func()) {
	j.mu.Lock()
	busy := j.busy[target]
	j.busy[target] = true
	j.mu.Unlock()
	if busy {
		return
	}
	try()
	j.mu.Lock()
	delete(j.busy, target)
	j.mu.Unlock()
}

func (j *joiner) trySeed(ctx context.Context, seed string) {
	j.exclusively("seed "+seed, func() {
		err := j.joinSeed(ctx, seed)
		j.mu.Lock()
		defer j.mu.Unlock()
		previous := j.results[seed]
		j.results[seed] = err
		switch {
		case err == nil || errors.Is(err, errSelf) || ctx.Err() != nil:
		case errors.Is(err, transport.ErrForeign) && !errors.Is(previous, transport.ErrForeign):
			j.pool.log.Warn("cannot join a member; still trying", "address", seed, "error", err)
		case previous == nil:
			j.pool.log.Info("cannot reach a member yet; still trying", "address", seed, "error", err)
		}
	})
}

// joinSeed succeeds if any of the seed's addresses is, or becomes, another live member's.
func (j *joiner) joinSeed(ctx context.Context, seed string) error {
	addresses, err := transport.Resolve(ctx, seed, transport.DefaultPort)
	if err != nil {
		return err
	}
	rand.Shuffle(len(addresses), func(a, b int) { addresses[a], addresses[b] = addresses[b], addresses[a] })
	addresses = addresses[:min(len(addresses), maxSeedAddresses)]
	results := make(chan error)
	for _, address := range addresses {
		go func() { results <- j.join(ctx, address.String()) }()
	}
	err = errSelf
	for range addresses {
		if result := <-results; err != nil && !errors.Is(result, errSelf) {
			err = result
		}
	}
	return err
}

func (j *joiner) join(ctx context.Context, address string) error {
	if address == j.pool.config.Port.Address() {
		return errSelf
	}
	if j.isLive(address) || j.isResting(address) {
		return nil
	}
	// memberlist turns errors into text, and cannot be interrupted, so a stream of our own goes first.
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := j.pool.wire.streams.Dial(ctx, address)
	if err != nil {
		return err
	}
	conn.Close()
	if _, err := j.pool.list.Join([]string{address}); err != nil {
		return err
	}
	if !j.isLive(address) && !j.isLost(address) {
		j.mu.Lock()
		defer j.mu.Unlock()
		putBounded(j.resting, address, time.Now())
	}
	return nil
}

func (j *joiner) isLive(address string) bool {
	j.pool.mu.Lock()
	defer j.pool.mu.Unlock()
	return j.pool.table.addresses[address] > 0
}

func (j *joiner) isLost(address string) bool {
	j.pool.mu.Lock()
	defer j.pool.mu.Unlock()
	return !j.pool.table.lost[address].IsZero()
}

func (j *joiner) isResting(address string) bool {
	_, lonely := j.company()
	j.mu.Lock()
	defer j.mu.Unlock()
	return !lonely && time.Since(j.resting[address]) < aliasRest
}
