package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/server/quorum"
)

const (
	// writeGrace is how long a former leader has to say what became of a write.
	writeGrace  = time.Second
	dialTimeout = 5 * time.Second
	// relayWindow is the most that is held for a slow reader. maxStreams of them fit in the connection's 1 GiB, so they stall nobody else.
	relayWindow = 256 << 10
)

// errNoEffect means that a request may safely go to the next leader.
var errNoEffect = errors.New("the request had no effect")

func (s *server) connect(to quorum.Server) *http.Transport {
	return &http.Transport{
		TLSClientConfig:     s.transport.ClientTLS(to.ID),
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		IdleConnTimeout:     time.Minute,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second, MaxReceiveBufferPerStream: relayWindow},
	}
}

// forward passes a request to the leader in its caller's name. If no answer comes it
// writes nothing, and returns errNoEffect or fsm.ErrOutcomeUnknown.
func (s *server) forward(w http.ResponseWriter, r *http.Request, who caller, route *route) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	mayWrite := func() bool { return !reads(r) && connected.Load() }
	defer context.AfterFunc(route.ctx, func() {
		if mayWrite() {
			time.AfterFunc(writeGrace, cancel)
		} else {
			cancel()
		}
	})()

	var failure error
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "https", route.there.Address
			p.Out.Header.Set(userHeader, who.header())
		},
		Transport:    route.link,
		BufferPool:   copyBuffers{},
		ErrorLog:     s.quietLog,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	// The proxy closes the body, which another attempt may need.
	attempt := r.WithContext(ctx)
	attempt.Body = io.NopCloser(r.Body)
	apiserver.Relay(proxy, w, attempt)
	switch {
	case failure == nil:
		return nil
	case mayWrite():
		return fmt.Errorf("%w: the leader at %s did not answer: %w", fsm.ErrOutcomeUnknown, route.there.Address, failure)
	}
	return errNoEffect
}

// copyBuffers saves the proxy a large allocation for each request.
type copyBuffers struct{}

const copyBufferSize = 32 << 10

var copyBufferPool = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

func (copyBuffers) Get() []byte  { return copyBufferPool.Get().(*[copyBufferSize]byte)[:] }
func (copyBuffers) Put(b []byte) { copyBufferPool.Put((*[copyBufferSize]byte)(b)) }
