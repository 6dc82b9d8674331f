package test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// createUser runs `berth user create` as a shell would, into a file that anyone could read.
func createUser(t *testing.T, c *harness.Cluster, name string, flags ...string) (kubeconfig string) {
	t.Helper()
	file, err := os.Create(filepath.Join(c.Dir, name+".kubeconfig"))
	harness.Must(t, err)
	defer file.Close()
	harness.Must(t, file.Chmod(0o644))
	cmd := harness.Command(append([]string{"--kubeconfig", c.Kubeconfig, "user", "create", name}, flags...)...)
	cmd.Stdout = file
	harness.Must(t, cmd.Run())
	info, err := file.Stat()
	harness.Must(t, err)
	requireEqual(t, "the kubeconfig's mode", info.Mode(), 0o600)
	return file.Name()
}

// askAs returns a function that GETs from one server, over one connection that stays open.
func askAs(t *testing.T, kubeconfig string, server *harness.Member) func(path string) (int, []byte) {
	t.Helper()
	credentials, err := client.ReadKubeconfig(kubeconfig)
	harness.Must(t, err)
	security, err := credentials.TLS()
	harness.Must(t, err)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: security, ForceAttemptHTTP2: true}, Timeout: harness.Patience}
	t.Cleanup(web.CloseIdleConnections)
	return func(path string) (int, []byte) {
		t.Helper()
		response, err := web.Get("https://" + server.Address + path)
		harness.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		harness.Must(t, err)
		return response.StatusCode, body
	}
}

func viewerNeverReadsASecret(t *testing.T, c *harness.Cluster) {
	c.Commit(harness.Workload("reader", `command: ["true"]`, "replicas: 0", "secrets: [keys]"))
	c.Apply(`{apiVersion: v1, kind: Secret, metadata: {name: keys, annotations: {note: hunter2}}, stringData: {password: hunter2}}`)
	viewer := createUser(t, c, "vi", "--role", "viewer")
	const secrets, own = "/api/v1/namespaces/default/secrets", "/apis/berth.dev/v1/namespaces/default/"
	for _, server := range c.Servers {
		ask := askAs(t, viewer, server)
		for path, want := range map[string]int{
			secrets + "/keys": 403, secrets + "/keys?resourceVersion=0": 403, secrets: 403, "/api/v1/secrets?resourceVersion=0": 403,
			secrets + "?watch=true": 403, "/api/v1/secrets?watch=true&resourceVersion=1": 403,
			own + "history": 200, own + "commits": 200, own + "workloads": 200, "/api/v1/events": 200,
		} {
			if code, body := ask(path); code != want || bytes.Contains(body, []byte("hunter2")) || bytes.Contains(body, []byte("aHVudGVyMg")) {
				t.Errorf("%s answers %s with %d, want %d: %s", server.Name, path, code, want, body)
			}
		}
	}
}

func rolesHoldWhereTheyWereGiven(t *testing.T, c *harness.Cluster) {
	ctx := t.Context()
	_, err := c.Client.Create(ctx, &api.Namespace{Name: "video"})
	harness.Must(t, err)
	tenant := harness.Connect(t, createUser(t, c, "te", "--role", "admin", "-n", "video"))
	secret, err := tenant.Create(ctx, &api.Secret{Name: "own"})
	harness.Must(t, err)
	requireEqual(t, "the kubeconfig's namespace", secret.Namespace, "video")
	if _, err := tenant.List[api.Secret](ctx, "default", client.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a list in another namespace gives %v", err)
	}
	operator := harness.Connect(t, createUser(t, c, "op", "--role", "operator", "-o", "json"))
	_, err = operator.Get[api.Secret](ctx, "video", "own")
	harness.Must(t, err)
	for _, user := range []*client.Client{tenant, operator} {
		if _, err := user.CreateUser(ctx, api.UserRequest{Name: "more", Role: "admin"}); !apierrors.IsForbidden(err) {
			t.Errorf("creating an admin gives %v", err)
		}
	}
}

func revokingAUserEndsTheirWatches(t *testing.T, c *harness.Cluster) {
	kubeconfig := createUser(t, c, "gone@example.com", "--role", "operator")
	c.Apply(harness.Sleeper("watched", 0))
	var watches []*harness.Process
	for _, server := range c.Servers {
		credentials, err := client.ReadKubeconfig(kubeconfig)
		harness.Must(t, err)
		credentials.Servers = []string{server.Address}
		text, err := credentials.Kubeconfig()
		harness.Must(t, err)
		watches = append(watches, c.Spawn("", "--kubeconfig", c.WriteFile("gone-"+server.Name, string(text)), "get", "workloads", "-w"))
	}
	for _, watch := range watches {
		watch.AwaitOutput("watched")
	}
	c.Run("revoke", "user", "gone@example.com")
	for _, watch := range watches {
		exitsWith(t, watch, 1, "is revoked")
	}
	exitsWith(t, c.Spawn("", "user", "create", "gone@example.com", "--role", "viewer"), 1, "the name is revoked")
}

func TestUsers(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 2, 0) // a leader and a follower
	c.Subtest(t, "a viewer never reads a Secret", viewerNeverReadsASecret)
	c.Subtest(t, "roles hold where they were given", rolesHoldWhereTheyWereGiven)
	c.Subtest(t, "revoking a user ends their watches", revokingAUserEndsTheirWatches)
}
