package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/transport"
)

// What one user may have of one server. Raft and nodes' leases share its processors with the API,
// so the work in progress is bounded, and the rest waits its turn.
const (
	// workUnits bounds the work in progress. A request is one unit. A list or a body of heavyBytes can keep a
	// processor busy, and is heavyUnits; the largest bodies are a unit for each unitBytes, and so go one at a time.
	workUnits  = 256
	heavyUnits = 32
	heavyBytes = 8 << 10
	unitBytes  = 20 << 10

	maxWaiting      = 4096
	maxWait         = 10 * time.Second
	maxWaitingBytes = 128 << 20
	// maxOpenRequests also counts watches and followed logs.
	maxOpenRequests = 16384
	maxConnections  = 4096
	// maxStrangers bounds the connections that showed no user's or server's certificate.
	maxStrangers = 256

	// readerPatience is how long a response may wait for its reader before it stops counting as work.
	readerPatience = time.Second
	bodyTimeout    = 5 * time.Minute
)

// admission shares a server among its users. The zero value is ready.
type admission struct {
	mu     sync.Mutex
	shares map[string]*share
}

// share is one user's part. It is dropped when they have no connection or request.
type share struct {
	work *semaphore.Weighted
	usage
}

type usage struct{ connections, open, waiting, bytes int64 }

// charge adds to a user's usage unless that passes a limit, which it then names. Negative amounts give back.
func (a *admission) charge(user string, more usage) (s *share, over string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s = a.shares[user]; s == nil {
		s = &share{work: semaphore.NewWeighted(workUnits)}
	}
	next := usage{s.connections + more.connections, s.open + more.open, s.waiting + more.waiting, s.bytes + more.bytes}
	switch {
	case next.connections > maxConnections || user == "" && next.connections > maxStrangers:
		return nil, "too many connections"
	case next.open > maxOpenRequests:
		return nil, fmt.Sprintf("%d requests and watches open", maxOpenRequests)
	case next.waiting > maxWaiting:
		return nil, fmt.Sprintf("%d requests waiting", maxWaiting)
	case next.bytes > maxWaitingBytes:
		return nil, fmt.Sprintf("%s of requests waiting", api.Bytes(maxWaitingBytes))
	}
	if a.shares == nil {
		a.shares = map[string]*share{}
	}
	if s.usage, a.shares[user] = next, s; next == (usage{}) {
		delete(a.shares, user)
	}
	return s, ""
}

func tooMany(user, over string) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("user %q has %s on this server, which is the limit; nothing was changed", user, over), 1)
}

// serve runs handle in the user's turn. It returns an error if it has written nothing.
func (a *admission) serve(user string, w http.ResponseWriter, r *http.Request, handle http.HandlerFunc) error {
	s, over := a.charge(user, usage{open: 1})
	if over != "" {
		return tooMany(user, over)
	}
	defer a.charge(user, usage{open: -1})
	units := unitsOf(r)
	if r.ContentLength < 0 || r.ContentLength >= heavyBytes || !s.work.TryAcquire(units) {
		var err error
		if units, err = a.wait(user, w, r); err != nil {
			return err
		}
	}
	done := sync.OnceFunc(func() { s.work.Release(units) })
	defer done()
	if reads(r) {
		w = &turnWriter{ResponseWriter: w, endTurn: done}
	}
	handle(w, r)
	return nil
}

// wait reads the body first. Unread, it would hold the window of an HTTP/2 connection, which
// the requests that have their turn need; and a slow sender would hold a turn.
func (a *admission) wait(user string, w http.ResponseWriter, r *http.Request) (units int64, err error) {
	if r.ContentLength > apiserver.MaxBody {
		return 0, apiserver.ErrTooLarge
	}
	room := r.ContentLength
	if room < 0 {
		room = apiserver.MaxBody + 1
	}
	s, over := a.charge(user, usage{waiting: 1, bytes: room})
	if over != "" {
		return 0, tooMany(user, over)
	}
	defer a.charge(user, usage{waiting: -1, bytes: -room})
	if room > 0 {
		deadline := http.NewResponseController(w).SetReadDeadline
		_ = deadline(time.Now().Add(bodyTimeout)) // A failure shows in the read.
		body, err := io.ReadAll(io.LimitReader(r.Body, room))
		if err != nil {
			return 0, apierrors.NewBadRequest("read the body: " + err.Error())
		}
		_ = deadline(time.Time{})
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxWait)
	defer cancel()
	if units = unitsOf(r); s.work.Acquire(ctx, units) != nil {
		return 0, tooMany(user, fmt.Sprint("had requests waiting for ", maxWait))
	}
	return units, nil
}

// scans are the routes beside collections whose work grows with the state.
var scans = []string{"history", "audit", "backup", "usage", "targets", "nodetargets"}

func unitsOf(r *http.Request) int64 {
	last := path.Base(r.URL.Path)
	if _, collection := api.FindResource(last); (reads(r) || r.Method == http.MethodDelete) && (collection || slices.Contains(scans, last)) {
		return heavyUnits
	}
	if r.ContentLength >= heavyBytes {
		return max(heavyUnits, min(r.ContentLength, apiserver.MaxBody)/unitBytes)
	}
	return 1
}

// turnWriter ends a read's turn when it becomes a stream, or its reader is slow.
type turnWriter struct {
	http.ResponseWriter
	endTurn func()
	blocked time.Duration
}

func (w *turnWriter) Write(data []byte) (int, error) {
	if w.blocked < readerPatience {
		began, timer := time.Now(), time.AfterFunc(readerPatience-w.blocked, w.endTurn)
		defer func() {
			if w.blocked += time.Since(began); w.blocked < readerPatience {
				timer.Stop()
			}
		}()
	}
	return w.ResponseWriter.Write(data)
}

func (w *turnWriter) FlushError() error {
	w.blocked = readerPatience
	w.endTurn()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *turnWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// countConnections is an http.Server's ConnState. It closes a connection past its user's limit.
func (a *admission) countConnections() func(net.Conn, http.ConnState) {
	var counted sync.Map // the user of each connection
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			secure := conn.(*tls.Conn)
			peer, _ := transport.PeerOf(new(secure.ConnectionState()))
			if peer.Role == transport.RoleServer {
				return
			} else if peer.Role != transport.RoleUser {
				peer.Name = ""
			}
			if _, over := a.charge(peer.Name, usage{connections: 1}); over != "" {
				secure.NetConn().Close()
				return
			}
			counted.Store(conn, peer.Name)
		case http.StateClosed, http.StateHijacked:
			if user, ok := counted.LoadAndDelete(conn); ok {
				a.charge(user.(string), usage{connections: -1})
			}
		}
	}
}
