// Package web owns the dashboard: its pages, which are embedded, and the loopback server that
// answers them with one user's client. The browser gets summaries and bounded pages, never the whole state.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/client"
)

//go:embed assets
var assets embed.FS

const (
	loopback = "127.0.0.1"
	// With no Trusted Types policy allowed, no script can turn a string into markup.
	securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
	maxBody = 64 << 10
)

// Dashboard serves one user's view of a cluster.
type Dashboard struct {
	client   *client.Client
	listener net.Listener
	door     *door
}

// Listen opens a loopback port: any free one, if port is 0.
func Listen(c *client.Client, port uint16) (*Dashboard, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, strconv.Itoa(int(port))))
	if err != nil {
		return nil, err
	}
	return &Dashboard{client: c, listener: listener, door: newDoor()}, nil
}

// Link lets one browser in, at a page such as "/nodes/n1". The key is in the fragment, which no request carries.
func (d *Dashboard) Link(page *url.URL) string {
	query := page.Query()
	query.Set("key", d.door.currentKey())
	return "http://" + d.listener.Addr().String() + "/#" + page.EscapedPath() + "?" + query.Encode()
}

// Used receives after a link has let a browser in. Link then gives a new one.
func (d *Dashboard) Used() <-chan struct{} { return d.door.used }

// Serve answers until ctx ends.
func (d *Dashboard) Serve(ctx context.Context) error {
	server := &http.Server{Handler: d.handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(d.listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (d *Dashboard) handler() http.Handler {
	pages, _ := fs.Sub(assets, "assets") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(pages))
	mux.Handle("POST /api/session", handler(d.enter))
	mux.Handle("GET /api/live", d.guarded(d.live))
	mux.Handle("GET /api/logs", d.guarded(d.logs))
	mux.Handle("POST /api/preview", d.guarded(d.preview))
	mux.Handle("POST /api/perform", d.guarded(d.perform))
	sameOrigin := http.NewCrossOriginProtection().Handler(mux)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any other name may be a stranger's, made to resolve here. The port may differ behind a tunnel.
		if host := (&url.URL{Host: r.Host}).Hostname(); host != loopback && host != "localhost" {
			http.Error(w, "the dashboard answers only at "+loopback, http.StatusForbidden)
			return
		}
		for name, value := range map[string]string{
			"Content-Security-Policy": securityPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
		} {
			w.Header().Set(name, value)
		}
		sameOrigin.ServeHTTP(w, r)
	})
}

// handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		p := problemOf(err)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(p.Code)
		_ = json.NewEncoder(w).Encode(p) // the browser has gone
	}
}

// problem is an error as the browser gets it. A 401 always means that the browser is not let in.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

func problemOf(err error) *problem {
	if own, ok := errors.AsType[*problem](err); ok {
		return own
	}
	p := &problem{http.StatusBadGateway, err.Error()}
	switch status, refused := errors.AsType[*apierrors.StatusError](err); {
	case client.IsOutcomeUnknown(err):
		p.Code = http.StatusGatewayTimeout
	case errors.Is(err, client.ErrUnavailable):
		p.Code = http.StatusServiceUnavailable
	case apierrors.IsUnauthorized(err):
		p.Code = http.StatusForbidden
	case refused:
		p.Code = int(status.ErrStatus.Code)
	}
	return p
}

func readJSON[T any](w http.ResponseWriter, r *http.Request) (value T, err error) {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&value); err != nil {
		return value, &problem{http.StatusBadRequest, "the request is malformed: " + err.Error()}
	}
	return value, nil
}

func writeJSON[T any](w http.ResponseWriter, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data) // the browser has gone
	}
	return err
}
