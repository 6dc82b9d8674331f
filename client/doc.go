// Package client is the Go client of a berth cluster.
//
//	c, err := client.New("kubeconfig")
//	web, err := c.Get[api.Workload](ctx, "default", "web")
//
// A Client finds a server that answers, and waits out an election. A refusal is
// a Kubernetes status error: test it with k8s.io/apimachinery/pkg/api/errors.
// A write that may have taken effect is never reported as refused: see [IsOutcomeUnknown].
//
// An empty namespace means every namespace in a list or watch, and [Client.Namespace]
// anywhere else. Cluster-wide kinds ignore it.
package client
