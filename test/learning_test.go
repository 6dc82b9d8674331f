package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// The kubeconfig names one server. A client of each kind is used while a second is there, and then only the second is left.
func TestAKubeconfigOutlivesItsServers(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	first, second := c.Servers[0], c.NewServer()
	second.Start()
	requireVoters(t, c, 2)
	c.Run("server", "remove", first.Name)
	first.Wait()

	_, err := c.Client.List[api.Node](t.Context(), "", client.ListOptions{})
	harness.Must(t, err)
	if status := c.Run("status"); !strings.Contains(status, second.Address) || strings.Contains(status, first.Address) {
		t.Error(status)
	}
	if kubeconfig := c.Run("user", "create", "ana", "--role", "viewer"); !strings.Contains(kubeconfig, second.Address) {
		t.Error("a new kubeconfig lacks the server that there is")
	}
	if noted, _ := filepath.Glob(filepath.Join(filepath.Dir(harness.Binary), "cache/berth/servers-*.json")); len(noted) == 0 {
		t.Error("the servers were noted outside the tests' directory")
	}
}

func TestAWrongKeyOfASecretChangesNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 1)
	c.Run("trust", "n1", "pinned")
	c.Run("secret", "create", "db", "--from-literal", "url=hunter2")
	const manifest = "{apiVersion: berth.dev/v1, kind: Workload, metadata: {name: web}, spec: {command: [sleep, 600], update: {minReady: 0s}, secretEnv: {DB: db/%s}}}"
	exitsWith(t, c.Spawn(fmt.Sprintf(manifest, "uri"), "commit", "-f", "-"), 1, "needs the key uri, which secret db lacks\nNo workload was changed")
	c.Run("secret", "create", "db", "--replace", "--from-literal", "uri=hunter2")
	c.Commit(fmt.Sprintf(manifest, "uri"))
}
