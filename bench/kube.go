package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// kube drives etcd, one API server and one scheduler. With no controllers and
// no kubelets, pods are created directly and count as received once bound.
type kube struct {
	etcd
	parts     kubeParts
	apiserver *httpAPI
	url       string
	nodes     int
	seen      sync.Map // names of bound pods
	bound     atomic.Int64
	received  func(string)
}

// kubeParts says how much of Kubernetes runs.
type kubeParts int

const (
	storeOnly     kubeParts = iota
	withAPIServer           // which serves Workloads as custom resources
	withScheduler
)

const kubePods = "/api/v1/namespaces/default/pods"

func newKube(dir string, parts kubeParts) *kube {
	return &kube{procs: newProcesses(dir), api: newHTTPAPI(nil), parts: parts}
}

func (c *kube) Start(ctx context.Context) error {
	if err := c.startStore(ctx); err != nil || c.parts == storeOnly {
		return err
	}
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	if c.parts == withAPIServer {
		return c.defineWorkloads(ctx)
	}
	go c.watchBound(ctx)
	return c.procs.spawn("kube-scheduler", "kube-scheduler",
		"--config=scheduler.yaml", "--kubeconfig=kubeconfig", "--bind-address=127.0.0.1", "--secure-port=0")
}

func (c *kube) AddNodes(ctx context.Context, n int) error {
	if c.parts != withScheduler {
		return errors.ErrUnsupported
	}
	first := c.nodes
	c.nodes += n
	return parallel(n, 32, func(i int) error {
		return c.apiserver.do(ctx, "POST", c.url+"/api/v1/nodes", kubeNode(nodeName(first+i)), nil)
	})
}

func (c *kube) Submit(ctx context.Context, w Workload) error {
	for i := range w.Replicas {
		if err := c.apiserver.do(ctx, "POST", c.url+kubePods, kubePod(fmt.Sprintf("%s-%d", w.Name, i)), nil); err != nil {
			return err
		}
	}
	return nil
}

func (c *kube) Observe(received func(string))       { c.received = received }
func (c *kube) Placed(context.Context) (int, error) { return int(c.bound.Load()), nil }
func (c *kube) Drain(context.Context, int) error    { return errors.ErrUnsupported }
func (c *kube) Silence(int) error                   { return errors.ErrUnsupported }
func (c *kube) CPUTime() time.Duration              { return c.procs.cpuTime() }
func (c *kube) Stop()                               { c.procs.killAll() }
