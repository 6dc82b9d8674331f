package client_test

import (
	"context"
	"fmt"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

// fault is what is wrong with a server.
type fault int

const (
	healthy fault = iota
	dead
	frozen
	leaderless
	// crashing carries out one request, and dies before it answers.
	crashing
)

var servers = []string{"s1:7440", "s2:7440", "s3:7440"}

// rig is a client of three servers that share one state, over connections in memory.
type rig struct {
	*apitest.Cluster
	t      *testing.T
	client *client.Client
	sent   atomic.Int64 // bytes, by all the servers

	mu      sync.Mutex
	faults  map[string]fault
	open    []net.Conn
	members string // what each answer names
}

// withRig runs a test on the fake clock.
func withRig(t *testing.T, test func(r *rig, ctx context.Context)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: apitest.New(t), t: t, faults: map[string]fault{}}
		r.client = client.ForConfig(client.Config{Servers: servers, Learn: true, Dial: r.dial})
		defer r.cut()
		defer time.Sleep(time.Minute) // for dials of frozen servers to end
		test(r, t.Context())
	})
}

// set gives the first servers these faults, and breaks every connection.
func (r *rig) set(faults ...fault) {
	r.mu.Lock()
	for i, f := range faults {
		r.faults[servers[i]] = f
	}
	r.mu.Unlock()
	r.cut()
	synctest.Wait()
}

func (r *rig) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		conn.Close()
	}
	r.open = nil
}

func (r *rig) dial(ctx context.Context, _, server string) (net.Conn, error) {
	r.mu.Lock()
	state := r.faults[server]
	near, far := net.Pipe()
	r.open = append(r.open, far)
	r.mu.Unlock()
	switch state {
	case dead:
		return nil, syscall.ECONNREFUSED
	case frozen:
		<-ctx.Done()
		return nil, ctx.Err()
	}
	apiserver.ServeConn(far, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		w.Header().Set(api.ServersHeader, r.members)
		r.mu.Unlock()
		switch handler := r.Handler(apitest.Admin); state {
		case leaderless:
			apiserver.WriteError(w, fsm.ErrNotLeader)
		case crashing:
			if request.Method != http.MethodGet {
				handler.ServeHTTP(httptest.NewRecorder(), request)
				r.mu.Lock()
				defer r.mu.Unlock()
				r.faults[server] = dead
				panic(http.ErrAbortHandler)
			}
			fallthrough
		default:
			handler.ServeHTTP(w, request)
		}
	}))
	return counted{near, &r.sent}, nil
}

type counted struct {
	net.Conn
	read *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (r *rig) setMembers(members string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members = members
}

func workload(name string) *api.Workload {
	return &api.Workload{Name: name, Spec: api.WorkloadSpec{Command: []string{"true"}}}
}

func (r *rig) must[T any](value T, err error) T {
	r.t.Helper()
	r.ok(err)
	return value
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) equal(got any, want string) {
	r.t.Helper()
	if text := fmt.Sprint(got); text != want {
		r.t.Fatalf("got %s, want %s", text, want)
	}
}

func (r *rig) fails(err error, is func(error) bool) {
	r.t.Helper()
	if !is(err) {
		r.t.Fatalf("got the wrong error: %v", err)
	}
}

// pull returns a function that takes the next item of a watch.
func (r *rig) pull[T any](items iter.Seq2[T, error]) func() T {
	next, stop := iter.Pull2(items)
	r.t.Cleanup(stop)
	return func() T {
		r.t.Helper()
		item, err, _ := next()
		return r.must(item, err)
	}
}
