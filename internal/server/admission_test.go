package server

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/internal/apiserver"
)

// crowd sends requests whose handlers last until the test ends.
type crowd struct {
	admission
	ctx              context.Context
	running, refused atomic.Int64
}

func withCrowd(t *testing.T, test func(*testing.T, *crowd)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		c := &crowd{ctx: ctx}
		test(t, c)
		end()
		if synctest.Wait(); len(c.shares) > 0 {
			t.Errorf("%d users are still counted", len(c.shares))
		}
	})
}

// stalled is a reader that takes nothing.
type stalled struct {
	*httptest.ResponseRecorder
	ctx context.Context
}

func (s stalled) Write([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, io.ErrClosedPipe
}

func (c *crowd) send(count int, user, request, body string, handle func(http.ResponseWriter)) {
	method, path, _ := strings.Cut(request, " ")
	template := httptest.NewRequestWithContext(c.ctx, method, path, nil)
	for range count {
		r := template.WithContext(c.ctx)
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		go func() {
			err := c.serve(user, stalled{httptest.NewRecorder(), c.ctx}, r, func(w http.ResponseWriter, _ *http.Request) {
				c.running.Add(1)
				handle(w)
				<-c.ctx.Done()
			})
			if apierrors.IsTooManyRequests(err) {
				c.refused.Add(1)
			}
		}()
	}
}

func (c *crowd) expect(t *testing.T, running, refused int64) {
	t.Helper()
	if synctest.Wait(); c.running.Load() != running || c.refused.Load() != refused {
		t.Errorf("%d run and %d were refused, want %d and %d", c.running.Load(), c.refused.Load(), running, refused)
	}
}

func work(http.ResponseWriter) {}

func TestAFloodWaitsOrIsRefusedAndLeavesOtherUsersAlone(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		c.send(workUnits+maxWaiting+3, "flood", "POST /workloads", "{}", work)
		c.expect(t, workUnits, 3)
		c.send(1, "other", "POST /workloads", "{}", work)
		c.expect(t, workUnits+1, 3)
		time.Sleep(maxWait)
		c.expect(t, workUnits+1, 3+maxWaiting)
	})
}

func TestLargeBodiesAreWorkedOnOneAtATimeAndBoundedWhileTheyWait(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		body := strings.Repeat("x", apiserver.MaxBody)
		c.send(1, "flood", "POST /commits", body, work)
		c.expect(t, 1, 0)
		const others = maxWaitingBytes - apiserver.MaxBody
		c.charge("flood", usage{bytes: others})
		c.send(3, "flood", "POST /commits", body, work)
		c.expect(t, 1, 2)
		c.charge("flood", usage{bytes: -others})
	})
}

func TestStreamsAndStalledReadersGiveUpTheirTurn(t *testing.T) {
	withCrowd(t, func(t *testing.T, c *crowd) {
		const lists = workUnits / heavyUnits
		c.send(100, "user", "GET /tasks?watch=1", "", func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() })
		c.expect(t, 100, 0)
		c.send(lists+1, "user", "GET /tasks", "", func(w http.ResponseWriter) { _, _ = w.Write([]byte("items")) })
		c.expect(t, 100+lists, 0)
		time.Sleep(readerPatience)
		c.expect(t, 100+lists+1, 0)

		rest := int64(maxOpenRequests - 100 - lists - 1)
		c.charge("user", usage{open: rest})
		c.send(1, "user", "GET /tasks?watch=1", "", work)
		c.expect(t, 100+lists+1, 1)
		c.charge("user", usage{open: -rest})
	})
}

type closable struct {
	net.Conn
	closed bool
}

func (c *closable) Close() error {
	c.closed = true
	return nil
}

func TestConnectionsAreBoundedForEachUser(t *testing.T) {
	var a admission
	count := a.countConnections()
	connect := func() (conn net.Conn, kept bool) {
		raw := new(closable)
		conn = tls.Server(raw, new(tls.Config))
		count(conn, http.StateNew)
		return conn, !raw.closed
	}
	first, _ := connect()
	for i := 2; i <= maxStrangers+1; i++ {
		if _, kept := connect(); kept != (i <= maxStrangers) {
			t.Fatalf("connection %d with no certificate: kept is %v", i, kept)
		}
	}
	count(first, http.StateClosed)
	if _, kept := connect(); !kept {
		t.Error("a closed connection still counts")
	}
	_, within := a.charge("user", usage{connections: maxConnections})
	if _, over := a.charge("user", usage{connections: 1}); within != "" || over == "" {
		t.Errorf("a user gets %q at the limit and %q past it", within, over)
	}
}

func TestWhatScansTheStateCountsAsAList(t *testing.T) {
	for request, want := range map[string]int64{
		"GET /tasks": heavyUnits, "DELETE /tasks": heavyUnits, "GET /history": heavyUnits, "GET /audit": heavyUnits, "GET /backup": heavyUnits,
		"GET /usage": heavyUnits, "GET /targets": heavyUnits, "GET /nodetargets": heavyUnits,
		"POST /workloads": 1, "GET /workloads/web": 1, "DELETE /workloads/web": 1, "GET /status": 1,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := unitsOf(httptest.NewRequest(method, path, nil)); got != want {
			t.Errorf("%s is %d units, want %d", request, got, want)
		}
	}
}
