package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/transport"
)

const (
	// leaderWait is how long a request waits for there to be a leader. It outlasts an election.
	leaderWait = 3 * time.Second
	// statusWait is how long the leader has to give its status, before this server gives its own.
	statusWait = time.Second
	statusPath = "/apis/" + api.GroupVersion + "/status"

	// userHeader carries the caller of a forwarded request. It counts only from a server.
	userHeader = "Berth-User"
	// maxStreams bounds the requests in flight on one connection.
	maxStreams = 2000
)

func (s *server) newHTTPServer() *http.Server {
	return &http.Server{
		Handler:           s,
		ConnState:         s.admission.countConnections(),
		ErrorLog:          s.log.Named("http").StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
	}
}

// caller is who made a request.
type caller struct {
	apiserver.User
	// forwarded says that another server passed the request on, so it goes no further.
	forwarded bool
}

func authenticate(r *http.Request) (caller, error) {
	peer, _ := transport.PeerOf(r.TLS)
	switch peer.Role {
	case transport.RoleUser:
		if r.Header.Get(authenticationv1.ImpersonateUserHeader) != "" {
			return caller{}, forbidden("berth has no impersonation; use that user's own kubeconfig")
		}
		who := caller{Name: peer.Name, Role: apiserver.Role(peer.Access), Namespace: peer.Namespace, Expires: r.TLS.VerifiedChains[0][0].NotAfter}
		return who, who.CheckExpiry()
	case transport.RoleServer:
		if fields, err := url.ParseQuery(r.Header.Get(userHeader)); err == nil && fields.Get("name") != "" {
			user := apiserver.User{Name: fields.Get("name"), Role: apiserver.Role(fields.Get("role")), Namespace: fields.Get("namespace")}
			user.Expires, _ = time.Parse(time.RFC3339, fields.Get("expires")) // An earlier release sends none.
			return caller{user, true}, nil
		}
	case transport.RoleNode:
		return caller{}, forbidden("a node's certificate does not open the API")
	}
	return caller{}, apierrors.NewUnauthorized("show a user's client certificate, such as the one in a kubeconfig from `berth init`")
}

func (c caller) header() string {
	return url.Values{"name": {c.Name}, "role": {string(c.Role)}, "namespace": {c.Namespace}, "expires": {c.Expires.Format(time.RFC3339)}}.Encode()
}

// ServeHTTP answers a request here or at the leader.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	who, err := authenticate(r)
	if err != nil {
		w.Header().Set("Connection", "close")
	} else {
		r = r.WithContext(apiserver.WithUser(r.Context(), who.User))
		err = s.admission.serve(who.Name, w, r, func(w http.ResponseWriter, r *http.Request) { s.serveCaller(w, r, who) })
	}
	if err != nil {
		apiserver.WriteError(w, err)
	}
}

func (s *server) serveCaller(w http.ResponseWriter, r *http.Request, who caller) {
	if !who.forwarded {
		w.Header().Set(api.ServersHeader, strings.Join(s.quorum.Addresses(), ","))
	}
	if r.URL.Path == statusPath && !who.forwarded && s.relayStatus(w, r, who) {
		return
	}
	if apiserver.Local(r) && s.operation(r) == nil {
		s.serveUntil(s.serving, w, r)
	} else if err := s.serveAtLeader(w, r, who); err != nil {
		apiserver.WriteError(w, err)
	}
}

// relayStatus prefers the leader's status, which is current and has its warnings.
func (s *server) relayStatus(w http.ResponseWriter, r *http.Request, who caller) bool {
	route := s.router.route()
	if route.link == nil || !reads(r) {
		return false
	}
	ctx, cancel := context.WithTimeout(r.Context(), statusWait)
	defer cancel()
	return s.forward(w, r.WithContext(ctx), who, route) == nil
}

// serveAtLeader returns an error if it has written nothing.
func (s *server) serveAtLeader(w http.ResponseWriter, r *http.Request, who caller) error {
	var expired <-chan time.Time
	for {
		route := s.router.route()
		cause := "the cluster has no leader; see `berth status`"
		switch {
		case route.here != nil:
			if op := s.operation(r); op != nil {
				return s.serveOperation(op, route.here.term, w, r, who)
			}
			s.serveUntil(route.ctx, w, r)
			return nil
		case route.link != nil && who.forwarded:
			return apiserver.Unavailable("leadership has moved")
		case route.link != nil:
			err := s.forward(w, r, who, route)
			if !errors.Is(err, errNoEffect) {
				return err
			}
			cause = fmt.Sprintf("the leader at %s does not answer", route.there.Address)
		}
		if expired == nil {
			expired = time.After(leaderWait)
		}
		select {
		case <-route.ctx.Done():
			continue
		case <-expired:
		case <-r.Context().Done():
		case <-s.serving.Done():
			cause = "this server is stopping"
		}
		return apiserver.Unavailable(cause)
	}
}

// serveUntil answers here. A read, which may be an endless watch, ends with scope. A write learns its outcome from Raft.
func (s *server) serveUntil(scope context.Context, w http.ResponseWriter, r *http.Request) {
	if reads(r) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(scope, cancel)()
		r = r.WithContext(ctx)
	}
	s.api.ServeHTTP(w, r)
}

func reads(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

func forbidden(cause string) error {
	return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(cause))
}
