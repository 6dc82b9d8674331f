package agent

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
)

const (
	maxSocketConnections = 32 // for each task
	endpointsTimeout     = 5 * time.Second
)

// jobListener is one task's socket. Only the task's user can connect, so the socket says who is calling.
type jobListener struct {
	net.Listener
	caller caller
}

// caller is where a request comes from.
type caller struct {
	task    uint64
	attempt uint32
	// connection rises in the order of arrival. A connection carries one request.
	connection uint64
}

type callerKey struct{}

func callerOf(r *http.Request) caller { return r.Context().Value(callerKey{}).(caller) }

func (a *agent) socketServer() *http.Server {
	mux := http.NewServeMux()
	for _, method := range []string{"PUT", "POST", "DELETE"} {
		mux.HandleFunc(method+" /v1/ready", a.serveReady)
	}
	mux.HandleFunc("GET /v1/endpoints/{workload}", a.serveEndpoints)
	mux.HandleFunc("GET /v1/next", a.serveNext)
	mux.HandleFunc("GET /v1/checkpoint", a.serveGetCheckpoint)
	mux.HandleFunc("PUT /v1/checkpoint", a.servePutCheckpoint)
	var connections atomic.Uint64
	server := &http.Server{
		Handler: mux,
		BaseContext: func(l net.Listener) context.Context {
			return context.WithValue(a.ctx, callerKey{}, l.(*jobListener).caller)
		},
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			c := ctx.Value(callerKey{}).(caller)
			c.connection = connections.Add(1)
			return context.WithValue(ctx, callerKey{}, c)
		},
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10,
	}
	server.SetKeepAlivesEnabled(false)
	return server
}

// listen opens a task's job socket, in place of any that an earlier agent or attempt left.
func (a *agent) listen(layout keeper.Layout, task uint64, attempt uint32, owner *keeper.User) (net.Listener, error) {
	path := socketPath(layout, task)
	_ = os.Remove(path) // Listen reports it if it is still there
	// The socket takes its mode from the descriptor, so that it is never open to others, whatever the umask.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var modeErr error
		err := raw.Control(func(fd uintptr) { modeErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, modeErr)
	}}
	socket, err := config.Listen(a.ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := give(path, owner); err != nil {
		socket.Close()
		return nil, err
	}
	listener := &jobListener{netutil.LimitListener(socket, maxSocketConnections), caller{task: task, attempt: attempt}}
	go a.sockets.Serve(listener) //nolint:errcheck // it ends when the listener is closed
	return listener, nil
}

func (a *agent) serveReady(w http.ResponseWriter, r *http.Request) {
	var verdict error
	if r.Method == http.MethodDelete {
		verdict = errors.New("it said that it was not")
	}
	if problem := a.setReady(callerOf(r), verdict); problem != "" {
		http.Error(w, problem, http.StatusConflict)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (a *agent) setReady(c caller, verdict error) (problem string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, err := a.calling(c)
	switch {
	case err != nil:
		return "the task is not running"
	case !t.life.Rules.SocketProbe:
		return "the workload does not have ready.socket: true"
	}
	t.life.probed(verdict, uptime.Now())
	a.drive(t)
	return ""
}

func (a *agent) serveEndpoints(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), endpointsTimeout)
	defer cancel()
	workload := r.PathValue("workload")
	endpoints, err := []api.Endpoint(nil), uplink.ErrNoWorkload
	if len(validation.IsDNS1123Subdomain(workload)) == 0 {
		endpoints, err = a.link.Endpoints(ctx, callerOf(r).task, workload)
	}
	switch {
	case errors.Is(err, uplink.ErrNoWorkload):
		http.Error(w, "there is no such workload in this task's namespace", http.StatusNotFound)
	case err != nil:
		fail(w, fmt.Errorf("cannot ask the leader: %w", err))
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.MarshalWrite(w, map[string][]api.Endpoint{"items": endpoints}) // the caller has gone
	}
}
