package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

const (
	metricsPath  = "/metrics"
	profilesPath = "/debug/pprof"
	// maxNodeAnswer bounds what one node can make the leader hold.
	maxNodeAnswer = 8 << 20
	// maxSampleSeconds bounds an agent's CPU profile.
	maxSampleSeconds = 300
)

var (
	targetsResource     = api.Resource{Group: api.Group, Plural: "targets", Namespaced: true}
	nodeTargetsResource = api.Resource{Group: api.Group, Plural: "nodetargets"}

	instantProfiles = []string{"allocs", "goroutine", "goroutineleak", "heap", "threadcreate"}
)

// monitoringRoutes are about the one server that answers.
func monitoringRoutes() map[string]handler {
	profile := func(serve http.HandlerFunc) handler {
		return func(c *call) error {
			serve(c.w, c.r)
			return nil
		}
	}
	routes := map[string]handler{
		metricsPath:               (*call).metrics,
		profilesPath + "/profile": profile(pprof.Profile),
		profilesPath + "/trace":   profile(pprof.Trace),
		profilesPath:              profile(pprof.Index),
	}
	for _, name := range instantProfiles {
		routes[profilesPath+"/"+name] = profile(pprof.Index)
	}
	return routes
}

func (c *call) metrics() error {
	if c.metricsHandler == nil {
		return errNoRoute
	}
	c.metricsHandler.ServeHTTP(c.w, c.r)
	return nil
}

func (c *call) nodeMetrics() error {
	return c.relayFromNode("text/plain; version=0.0.4; charset=utf-8", requestTimeout, func(ctx context.Context, leader Leader) (io.ReadCloser, error) {
		return leader.NodeMetrics(ctx, c.name)
	})
}

func (c *call) nodeProfile() error {
	seconds, err := strconv.ParseInt(cmp.Or(c.query.Get("seconds"), "30"), 10, 64)
	if err != nil || seconds < 1 || seconds > maxSampleSeconds {
		return apierrors.NewBadRequest(fmt.Sprint("seconds must be a whole number from 1 to ", maxSampleSeconds))
	}
	if c.index != "profile" && !slices.Contains(instantProfiles, c.index) {
		return errNoRoute
	}
	timeout := requestTimeout + time.Duration(seconds)*time.Second
	return c.relayFromNode("application/octet-stream", timeout, func(ctx context.Context, leader Leader) (io.ReadCloser, error) {
		return leader.NodeProfile(ctx, c.name, c.index, seconds)
	})
}

// relayFromNode answers with what an agent says over its session, so that no node needs a port for it.
func (c *call) relayFromNode(contentType string, timeout time.Duration, ask func(context.Context, Leader) (io.ReadCloser, error)) error {
	if _, err := c.existing(); err != nil {
		return err
	}
	leader, err := c.leader()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), timeout)
	defer cancel()
	stream, err := ask(ctx, leader)
	if err != nil {
		return blameNode(err)
	}
	context.AfterFunc(ctx, func() { stream.Close() })
	var answer bytes.Buffer
	if _, err := io.CopyN(&answer, stream, maxNodeAnswer); err == nil {
		return blameNode(fmt.Errorf("the answer of node %s is over %d bytes", c.name, maxNodeAnswer))
	} else if !errors.Is(err, io.EOF) {
		return blameNode(err)
	}
	writeEncoded(c.w, http.StatusOK, contentType, answer.Bytes())
	return nil
}

// targetGroup is an item of Prometheus' HTTP service discovery.
type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// metaLabels gives an object's labels the names that Prometheus allows. Of those that get the same name, the last wins.
func metaLabels(labels map[string]string) map[string]string {
	meta := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		meta["__meta_berth_label_"+strings.ToLower(api.EnvName(key))] = labels[key]
	}
	return meta
}

// targets lists the ports of ready tasks, or only those with the name in the query.
func (c *call) targets() error {
	if err := c.linearize(); err != nil {
		return err
	}
	view, wanted := c.cluster.State().View(), c.query.Get("port")
	groups := []targetGroup{}
	for w := range fsm.All[*fsm.Workload](view, c.namespace) {
		for task := range view.TasksOf(w.Meta.Namespace, w.Meta.Name) {
			if !task.Serving() || task.Binding == nil || wanted != "" && task.Binding.Ports[wanted] == 0 {
				continue
			}
			for _, endpoint := range task.Object().(*api.Task).Endpoints() {
				if endpoint.Port == 0 || wanted != "" && endpoint.Name != wanted {
					continue
				}
				labels := metaLabels(w.Meta.Labels)
				labels["__meta_berth_port"], labels["__meta_berth_index"] = endpoint.Name, strconv.Itoa(int(task.Index))
				labels["namespace"], labels["workload"], labels["task"], labels["node"] = w.Meta.Namespace, w.Meta.Name, endpoint.Task, task.Node
				groups = append(groups, targetGroup{[]string{net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port)))}, labels})
			}
		}
	}
	return writeJSON(c.w, http.StatusOK, groups)
}

// nodeTargets lists where each node's metrics are: at the leader.
func (c *call) nodeTargets() error {
	if err := c.linearize(); err != nil {
		return err
	}
	status := c.cluster.Status(c.r.Context())
	leader := slices.IndexFunc(status.Servers, func(s api.ServerStatus) bool { return s.Name == status.Leader && s.Healthy })
	if leader < 0 {
		return fsm.ErrNotLeader
	}
	groups := []targetGroup{}
	for n := range fsm.All[*fsm.Node](c.cluster.State().View(), "") {
		labels := metaLabels(n.Header().Labels)
		labels["__metrics_path__"] = groupPrefix + "/nodes/" + n.Key() + "/metrics"
		labels["instance"], labels["node"] = n.Key(), n.Key()
		groups = append(groups, targetGroup{[]string{status.Servers[leader].Address}, labels})
	}
	return writeJSON(c.w, http.StatusOK, groups)
}
