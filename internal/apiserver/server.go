// Package apiserver owns berth's HTTP API, which has the shape of Kubernetes'. It decodes,
// defaults, validates and authorizes requests, and turns them into commands and reads of the fsm.
package apiserver

import (
	"context"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/events"
	"berth.dev/berth/transport"
)

const (
	// requestTimeout bounds each wait for the quorum.
	requestTimeout = 30 * time.Second
	// holdPatience is how long a write of a workload waits for a Commit to let go of the catalog.
	holdPatience = time.Second
)

// Cluster is the replicated state, as one server has it.
type Cluster interface {
	State() *fsm.FSM
	// Linearize returns once State has every acknowledged write. It fails on a follower.
	Linearize(ctx context.Context) error
	// Propose stamps the command's Time and Leader. Its error is fsm.ErrNotLeader or fsm.ErrOutcomeUnknown.
	Propose(ctx context.Context, command *fsm.Command) (fsm.Result, error)
	// Leader is nil unless this server leads, and has applied the log of earlier terms.
	// Its results are equal within a term.
	Leader() Leader
	// Status answers without a quorum too.
	Status(ctx context.Context) api.ClusterStatus
	CreateToken(request api.TokenRequest) (api.Token, error)
}

// Leader has what is not replicated.
type Leader interface {
	// Overlay adds a node's latest vitals.
	Overlay(node *api.Node)
	// Measure adds the same to its usage, with the readings of its GPUs.
	Measure(node *api.NodeUsage)
	// Why explains the workload, or failing that the task, with this name.
	Why(ctx context.Context, namespace, name string) (*api.Explanation, error)
	// PreviewCommit takes the new Secrets to exist.
	PreviewCommit(ctx context.Context, commit *fsm.Commit, newSecrets []string) (*api.Preview, error)
	PreviewDrain(ctx context.Context, request api.DrainPreviewRequest) (*api.Preview, error)
	Logs(ctx context.Context, task *fsm.Task, options api.LogOptions) (io.ReadCloser, error)
	NodeMetrics(ctx context.Context, node string) (io.ReadCloser, error)
	NodeProfile(ctx context.Context, node, name string, seconds int64) (io.ReadCloser, error)
	Events() *events.Ring
}

// Config is what a Server needs.
type Config struct {
	Cluster Cluster
	Secrets *transport.ClusterSecret
	Logger  hclog.Logger
	// Metrics, if set, answers /metrics.
	Metrics http.Handler
}

// Server is the API's http.Handler. See WithUser and Local.
type Server struct {
	cluster Cluster
	secrets *transport.ClusterSecret
	logger  hclog.Logger
	routes  map[string]verbs
	fixed   map[string]map[string]handler

	metricsHandler http.Handler

	paged   pagedViews
	encoded encodedCache
	editing objectLocks
	shapes  shapes
}

// New returns a server. It starts nothing in the background.
func New(config Config) *Server {
	return &Server{cluster: config.Cluster, secrets: config.Secrets, logger: config.Logger, metricsHandler: config.Metrics, routes: routes(), fixed: fixedRoutes()}
}

// call is one request.
type call struct {
	*Server
	target
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	user  User
	form  form
	store store
	// dryRun is set once a write's options have been read.
	dryRun bool
	// proposed is set once a write has been given to the quorum.
	proposed bool
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Server: s, w: w, r: r}
	if err := c.serve(); err != nil {
		if statusOf(err).Code == http.StatusInternalServerError {
			s.logger.Error("a request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
		WriteError(w, err)
	}
}

func (c *call) serve() (err error) {
	var ok bool
	if c.user, ok = c.r.Context().Value(userKey{}).(User); !ok {
		return apierrors.NewUnauthorized("a user's client certificate is required")
	}
	if err := c.checkStanding(); err != nil {
		return err
	}
	// A selector that was dropped for its bad escapes would select everything.
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return apierrors.NewBadRequest("the query is malformed: " + err.Error())
	}
	if c.target, ok = parseTarget(c.r, c.query); ok {
		return c.serveTarget()
	}
	path := strings.TrimSuffix(c.r.URL.Path, "/")
	methods := c.fixed[path]
	switch {
	case methods == nil:
		return errNoRoute
	case methods[c.r.Method] == nil:
		return errMethod
	}
	if denial := c.user.pathDenial(path); denial != "" {
		return c.forbidden("read "+path, denial)
	}
	return methods[c.r.Method](c)
}

func (c *call) serveTarget() (err error) {
	offered := c.routes[c.path()]
	switch {
	case offered == nil:
		return errNoRoute
	case offered[c.verb] == nil:
		return errMethod
	}
	if denial := c.user.denial(c.target); denial != "" {
		return c.forbidden(c.verb+" "+c.path(), denial)
	}
	if c.sub != "log" && c.sub != "metrics" && c.sub != "pprof" {
		if c.form, err = c.negotiate(); err != nil {
			return err
		}
	}
	c.store = replicated{c}
	if c.resource.Kind == api.KindEvent {
		leader, err := c.leader()
		if err != nil {
			return err
		}
		c.store = eventStore{c, leader.Events()}
	}
	return offered[c.verb](c)
}

func (c *call) leader() (Leader, error) {
	if leader := c.cluster.Leader(); leader != nil {
		return leader, nil
	}
	return nil, fsm.ErrNotLeader
}

// linearize waits for every acknowledged write, unless the caller will take what this server has.
func (c *call) linearize() error {
	if c.local(c.query) {
		if c.cluster.State().View().ClusterID() == "" {
			return fsm.ErrNotLeader // it has not applied its log yet
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), requestTimeout)
	defer cancel()
	if c.cluster.Linearize(ctx) != nil {
		return fsm.ErrNotLeader
	}
	return nil
}

// propose runs a command, or in a dry run only tries it.
func (c *call) propose(command *fsm.Command) (fsm.Result, error) {
	command.User = c.user.Name
	if c.dryRun {
		if err := c.linearize(); err != nil {
			return fsm.Result{}, err
		}
		command.Time = time.Now().UnixNano()
		result := c.cluster.State().View().Try(command)
		return result, result.Err
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), requestTimeout)
	defer cancel()
	patience := time.Now().Add(holdPatience)
	for first := true; ; first = false {
		result, err := c.cluster.Propose(ctx, command)
		if err != nil {
			return result, err
		}
		if c.resource.Kind != api.KindWorkload || !apierrors.IsConflict(result.Err) {
			return result, result.Err
		}
		// The first conflict may come from a hold that has ended since.
		if held := c.awaitCatalog(patience); !held && !first || !time.Now().Before(patience) {
			return result, result.Err
		}
	}
}

// awaitCatalog waits while a Commit holds the namespace's catalog, and reports whether one did.
func (c *call) awaitCatalog(until time.Time) (held bool) {
	for timeout := time.After(time.Until(until)); ; held = true {
		batch, err := c.cluster.State().Changes(math.MaxUint64)
		if err != nil || batch.View.NextCommit(c.namespace) == nil {
			return held
		}
		select {
		case <-batch.Next:
		case <-timeout:
			return true
		}
	}
}
