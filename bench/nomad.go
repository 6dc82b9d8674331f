package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// nomad drives three Nomad servers through the HTTP API.
type nomad struct {
	procs       *processes
	extraConfig string
	api         *httpAPI
	stub        *httptest.Server // stands in for Consul and Vault
	urls, rpcs  []string         // by server
	leader      int              // as of Start
	writes      atomic.Int64
	nodes       []*nomadNode
	received    func(string)
}

func newNomad(dir, extraConfig string) *nomad {
	return &nomad{
		procs:       newProcesses(dir),
		extraConfig: extraConfig,
		api:         newHTTPAPI(nil),
		stub:        httptest.NewServer(http.NotFoundHandler()),
	}
}

func nomadName(server int) string { return fmt.Sprintf("nomad%d", server) }

func (c *nomad) Start(ctx context.Context) error {
	ports, err := freePorts(9)
	if err != nil {
		return err
	}
	httpPorts, rpcPorts, serfPorts := ports[:3], ports[3:6], ports[6:]
	for i := range 3 {
		c.urls = append(c.urls, "http://"+loopback(httpPorts[i]))
		c.rpcs = append(c.rpcs, loopback(rpcPorts[i]))
		name := nomadName(i)
		config := fmt.Sprintf(nomadConfig, name, filepath.Join(c.procs.dir, name),
			httpPorts[i], rpcPorts[i], serfPorts[i], loopback(serfPorts[0]), c.stub.Listener.Addr())
		if err := c.procs.writeFile(name+".hcl", config); err != nil {
			return err
		}
		args := []string{"agent", "-config=" + name + ".hcl"}
		if c.extraConfig != "" {
			extra, err := filepath.Abs(c.extraConfig)
			if err != nil {
				return err
			}
			args = append(args, "-config="+extra)
		}
		if err := c.procs.spawn(name, "nomad", args...); err != nil {
			return err
		}
	}
	return retry(ctx, func(ctx context.Context) (err error) {
		if c.leader, err = c.findLeader(ctx); err != nil {
			return err
		}
		return parallel(2, 1, func(int) error { return c.Write(ctx) }) // both followers
	})
}

func (c *nomad) findLeader(ctx context.Context) (int, error) {
	var addr string
	if err := c.api.do(ctx, "GET", c.urls[0]+"/v1/status/leader", nil, &addr); err != nil {
		return 0, err
	}
	if i := slices.Index(c.rpcs, addr); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("unknown leader %q", addr)
}

func (c *nomad) AddNodes(ctx context.Context, n int) error {
	first := len(c.nodes)
	c.nodes = append(c.nodes, make([]*nomadNode, n)...)
	return parallel(n, 32, func(i int) (err error) {
		i += first
		c.nodes[i], err = startNomadNode(ctx, nodeName(i), c.rpcs[i%len(c.rpcs)], c.received)
		return err
	})
}

func (c *nomad) Submit(ctx context.Context, w Workload) error {
	return c.api.do(ctx, "PUT", c.urls[c.leader]+"/v1/jobs", object{"Job": nomadJob(w)}, nil)
}

func (c *nomad) Observe(received func(string)) { c.received = received }

func (c *nomad) Placed(ctx context.Context) (placed int, err error) {
	var jobs []struct {
		JobSummary struct {
			Summary map[string]struct{ Starting, Running int }
		}
	}
	err = c.api.do(ctx, "GET", c.urls[c.leader]+"/v1/jobs", nil, &jobs)
	for _, job := range jobs {
		for _, group := range job.JobSummary.Summary {
			placed += group.Starting + group.Running
		}
	}
	return placed, err
}

func (c *nomad) Write(ctx context.Context) error {
	n := int(c.writes.Add(1))
	follower := c.urls[(c.leader+1+n%2)%3]
	return c.api.do(ctx, "PUT", follower+"/v1/var/probe", object{"Items": object{"n": fmt.Sprint(n)}}, nil)
}

func (c *nomad) SignalLeader(ctx context.Context, signal syscall.Signal) error {
	leader, err := c.findLeader(ctx)
	if err == nil {
		c.procs.signal(nomadName(leader), signal)
	}
	return err
}

func (c *nomad) Drain(ctx context.Context, node int) error {
	url := c.urls[c.leader] + "/v1/node/" + c.nodes[node].id + "/drain"
	return c.api.do(ctx, "PUT", url, object{"DrainSpec": object{"Deadline": time.Hour}}, nil)
}

func (c *nomad) Silence(node int) error {
	c.nodes[node].stop()
	return nil
}

func (c *nomad) RSS(ctx context.Context) (map[string]float64, error) {
	leader, err := c.findLeader(ctx)
	return c.procs.rss(nomadName(leader)), err
}

func (c *nomad) CPUTime() time.Duration { return c.procs.cpuTime() }

func (c *nomad) Stop() {
	c.procs.killAll()
	c.stub.Close()
}
