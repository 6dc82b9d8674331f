package test

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
	"berth.dev/berth/transport"
)

// get asks for a path with these TLS settings, and claims to be a forwarded administrator.
func get(t *testing.T, security *tls.Config, server *harness.Member, path string) (metav1.Status, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+server.Address+path, nil)
	harness.Must(t, err)
	request.Header.Set("Berth-User", "name=admin&role=admin")
	response, err := (&http.Transport{TLSClientConfig: security, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return metav1.Status{}, err
	}
	defer response.Body.Close()
	var status metav1.Status
	return status, json.NewDecoder(response.Body).Decode(&status)
}

func userTLS(t *testing.T, c *harness.Cluster, name string, access transport.Access) *tls.Config {
	t.Helper()
	secret, err := transport.ReadClusterSecret(c.SecretFile)
	harness.Must(t, err)
	certificate, key, err := secret.IssueUser(name, access, "", time.Now().Add(time.Hour))
	harness.Must(t, err)
	security, err := client.Credentials{CA: secret.CAPEM(), Certificate: certificate, Key: key}.TLS()
	harness.Must(t, err)
	security.NextProtos = nil
	return security
}

func TestAStrangerGetsNothing(t *testing.T) {
	t.Parallel()
	c, other := harness.Start(t, 3, 0), harness.New(t, 1)
	anonymous := userTLS(t, c, "nobody", transport.AccessAdmin)
	anonymous.Certificates, anonymous.GetClientCertificate = nil, nil
	foreign := userTLS(t, other, "admin", transport.AccessAdmin)
	foreign.RootCAs = anonymous.RootCAs
	for _, server := range c.Servers {
		for _, path := range []string{"/api", "/api/v1/secrets", "/apis/berth.dev/v1/status", "/apis/berth.dev/v1/workloads?resourceVersion=0"} {
			if status, err := get(t, anonymous, server, path); err != nil || status.Kind != "Status" || status.Code != http.StatusUnauthorized {
				t.Errorf("%s%s with no certificate: %+v, %v", server.Name, path, status, err)
			}
			if status, err := get(t, foreign, server, path); err == nil && status.Code != http.StatusUnauthorized {
				t.Errorf("%s%s with another cluster's certificate: %+v", server.Name, path, status)
			}
		}
	}

	agent, server := other.NewAgent(), other.NewServer()
	agent.Join, server.Join = c.Servers[0].Join, c.Servers[0].Join
	if code := agent.Launch().Wait(); code != 1 || !strings.Contains(agent.Stderr(), "another secret") {
		t.Errorf("an agent with another cluster's token exited with %d:\n%s", code, agent.Stderr())
	}
	server.Launch().AwaitOutput("another secret")
	if status := c.AwaitQuorum(); len(status.Servers) != 3 || status.Nodes[api.Alive]+status.Nodes[api.Unknown] != 0 {
		t.Errorf("the status is %+v", status)
	}
}

func TestAUserIsTheSameThroughEveryServer(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	viewer, former := userTLS(t, c, "viewer", transport.AccessViewer), userTLS(t, c, "former", transport.AccessAdmin)
	c.Apply(`{apiVersion: berth.dev/v1, kind: Revocation, metadata: {name: former}, spec: {type: user, value: former}}`)
	for _, server := range c.Servers {
		if status, err := get(t, viewer, server, "/api/v1/secrets"); err != nil || status.Code != http.StatusForbidden {
			t.Errorf("a viewer who asks %s for Secrets gets %+v, %v", server.Name, status, err)
		}
		status, err := get(t, former, server, "/api/v1/secrets")
		if refusal := (&apierrors.StatusError{ErrStatus: status}); err != nil || !apierrors.IsUnauthorized(refusal) && !apierrors.IsForbidden(refusal) {
			t.Errorf("a revoked user who asks %s gets %+v, %v", server.Name, status, err)
		}
	}
}
