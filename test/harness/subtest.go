package harness

import "testing"

// Subtest runs body with the same cluster, so that tests can share the cost of starting one.
// Members belong to the parent test: add none in body.
func (c *Cluster) Subtest(t *testing.T, name string, body func(*testing.T, *Cluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		shared := *c
		shared.t = t
		body(t, &shared)
	})
}
