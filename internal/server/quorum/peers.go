package quorum

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"berth.dev/berth/transport"
)

const (
	// askTimeout is how long a healthy server may take to answer.
	askTimeout = time.Second
	// linkTimeout is how long a connection may be silent before it is dialled again.
	linkTimeout = 3 * time.Second
)

var (
	// errUnreachable means that the server's address refuses us: unlike a silent one, it is surely not there.
	errUnreachable = errors.New("server is unreachable")
	errSilent      = errors.New("server does not answer")
)

// question asks for a report.
type question struct {
	// Dismissed tells the server that the quorum has committed its removal.
	Dismissed bool `msgpack:"d,omitempty"`
}

// ServePeer answers another server's questions until it hangs up.
func (q *Quorum) ServePeer(conn net.Conn) {
	channel := transport.NewChannel[question, report](conn)
	defer channel.Close()
	for {
		asked, err := channel.Recv()
		if err != nil {
			return
		}
		if asked.Dismissed {
			q.log.Info("stopping", "reason", q.retire(errRemoved.Error()))
			q.fail(errRemoved)
		}
		if channel.Send(q.report()) != nil {
			return
		}
	}
}

// peers keeps a connection to each server that was asked lately.
type peers struct {
	dial func(ctx context.Context, id string) (net.Conn, error)
	// hungUp receives when a connection has ended.
	hungUp chan struct{}

	ctx  context.Context
	stop context.CancelFunc

	mu    sync.Mutex
	links map[string]*link
}

// link is the state of the questions to one server. At most one is in flight.
type link struct {
	// next is the round that has not been sent yet, which all who ask meanwhile share.
	next *round
	busy bool
	// line belongs to the goroutine that set busy.
	line *line
}

type round struct {
	done   chan struct{}
	report *report
	err    error
}

// line is one connection. Its answers are closed when it ends.
type line struct {
	channel *transport.Channel[report, question]
	answers chan *report
}

func newPeers(dial func(context.Context, string) (net.Conn, error)) *peers {
	p := &peers{dial: dial, hungUp: make(chan struct{}, 1), links: map[string]*link{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// ask returns a report that the server made after ask was called.
func (p *peers) ask(ctx context.Context, id string) (*report, error) {
	p.mu.Lock()
	l := p.links[id]
	if l == nil {
		l = new(link)
		p.links[id] = l
	}
	if l.next == nil {
		l.next = &round{done: make(chan struct{})}
	}
	shared := l.next
	if !l.busy {
		l.busy = true
		go p.sendRounds(id, l)
	}
	p.mu.Unlock()

	select {
	case <-shared.done:
		return shared.report, shared.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *peers) sendRounds(id string, l *link) {
	for {
		p.mu.Lock()
		current := l.next
		l.next, l.busy = nil, current != nil
		if current == nil && l.line == nil {
			delete(p.links, id)
		}
		p.mu.Unlock()
		if current == nil {
			return
		}
		current.report, current.err = p.exchange(id, l)
		close(current.done)
	}
}

func (p *peers) exchange(id string, l *link) (*report, error) {
	ctx, cancel := context.WithTimeout(p.ctx, linkTimeout)
	defer cancel()
	if l.line != nil {
		if r := l.line.ask(ctx, &question{}); r != nil {
			return r, nil
		}
		l.line = nil
	}
	if conn, err := p.dial(ctx, id); err == nil {
		fresh := p.open(conn)
		if r := fresh.ask(ctx, &question{}); r != nil {
			l.line = fresh
			return r, nil
		}
	} else if ctx.Err() == nil {
		return nil, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if ctx.Err() != nil {
		return nil, errSilent
	}
	return nil, errUnreachable
}

func (p *peers) open(conn net.Conn) *line {
	l := &line{channel: transport.NewChannel[report, question](conn), answers: make(chan *report, 1)}
	release := context.AfterFunc(p.ctx, func() { l.channel.Close() })
	go func() {
		defer release()
		for {
			r, err := l.channel.Recv()
			if err != nil {
				break
			}
			l.answers <- r
		}
		l.channel.Close()
		close(l.answers)
		notify(p.hungUp)
	}()
	return l
}

// ask returns nil, and closes the line, if no answer comes.
func (l *line) ask(ctx context.Context, asked *question) (r *report) {
	if l.channel.Send(asked) == nil {
		select {
		case r = <-l.answers:
		case <-ctx.Done():
		}
	}
	if r == nil {
		l.channel.Close()
	}
	return r
}
