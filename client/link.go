package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// dialStagger is how long a server may be silent before the next is dialled beside it.
	dialStagger = 250 * time.Millisecond
	dialTimeout = 5 * time.Second
	// A connection that has been quiet for pingAfter is pinged, which finds a frozen server.
	pingAfter   = 2 * time.Second
	pingTimeout = 3 * time.Second
)

// moveOn leaves the server that failed a request, unless another request has done so.
func (c *Client) moveOn(from *link) {
	if c.link.CompareAndSwap(from, c.newLink(from.turn.Load()+1)) {
		from.transport.CloseIdleConnections()
	}
}

// link is a pool of connections to whichever server answered first.
type link struct {
	client    *Client
	transport *http.Transport
	// turn, modulo their number, is the server of each tier that is dialled first.
	turn atomic.Int64
	// server accepted the latest connection.
	server atomic.Pointer[string]
	// dialled has the servers that the latest dial got as far as.
	dialled atomic.Pointer[[]string]
}

func (c *Client) newLink(turn int64) *link {
	l := &link{client: c}
	l.turn.Store(turn)
	l.dialled.Store(new([]string))
	l.transport = &http.Transport{
		DialTLSContext:      l.dial,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
	}
	return l
}

// rotated starts a list at the given turn.
func rotated(servers []string, turn int64) []string {
	first := int(turn) % max(1, len(servers))
	return slices.Concat(servers[first:], servers[:first])
}

type dialResult struct {
	server string
	conn   net.Conn
	err    error
}

// dial returns the first connection that any server accepts.
func (l *link) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	results, abandoned := make(chan dialResult), make(chan struct{})
	defer close(abandoned)

	preferred, others := l.client.servers.tiers()
	turn := l.turn.Load()
	servers := append(rotated(preferred, turn), rotated(others, turn)...)
	failure := dialError{}
	for started, failed := 0, 0; failed < len(servers); {
		var stagger <-chan time.Time
		if started < len(servers) {
			server := servers[started]
			started++
			l.dialled.Store(new(servers[:started]))
			stagger = time.After(dialStagger)
			go func() {
				conn, err := l.client.config.Dial(ctx, network, server)
				select {
				case results <- dialResult{server, conn, err}:
				case <-abandoned:
					if err == nil {
						conn.Close()
					}
				}
			}()
		}
		select {
		case result := <-results:
			if result.err == nil {
				l.turn.Store(int64(max(slices.Index(preferred, result.server), slices.Index(others, result.server))))
				l.server.Store(&result.server)
				return result.conn, nil
			}
			failure[result.server] = result.err
			failed++
		case <-stagger:
		}
	}
	return nil, failure
}

// dialError has the reason for which each server could not be reached.
type dialError map[string]error

func (e dialError) Error() string {
	var parts []string
	for _, server := range slices.Sorted(maps.Keys(e)) {
		cause := e[server]
		if network, ok := errors.AsType[*net.OpError](cause); ok {
			cause = network.Err
		}
		if errors.Is(cause, context.DeadlineExceeded) {
			cause = errors.New("no answer")
		}
		parts = append(parts, fmt.Sprintf("%s: %v", server, cause))
	}
	return strings.Join(parts, "; ")
}

// foreign reports whether every server showed a certificate of another cluster, which no wait will cure.
func (e dialError) foreign() bool {
	for _, cause := range e {
		if _, ok := errors.AsType[*tls.CertificateVerificationError](cause); !ok {
			return false
		}
	}
	return true
}
