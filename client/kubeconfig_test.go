package client_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/internal/apitest"
)

// selfSigned returns one certificate that is its own authority, and serves both ends.
func selfSigned(t *testing.T) client.Credentials {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "berth"}, DNSNames: []string{"berth"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(err, keyErr); err != nil {
		t.Fatal(err)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return client.Credentials{User: "ann", CA: certificate, Certificate: certificate, Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}
}

func kubeconfigOf(t *testing.T, credentials client.Credentials) string {
	data, err := credentials.Kubeconfig()
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// serveTLS calls accept before each handshake, and drops the connection on an error.
func serveTLS(t *testing.T, credentials client.Credentials, handler http.Handler, accept func() error) *httptest.Server {
	security, err := credentials.TLS()
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: security.Certificates, ClientCAs: security.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
	server.TLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, accept() }
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// connect reads a kubeconfig that names one server.
func connect(t *testing.T, credentials client.Credentials, server *httptest.Server) *client.Client {
	credentials.Servers = []string{server.Listener.Addr().String()}
	c, err := client.New(save(t, kubeconfigOf(t, credentials)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// The kubeconfig names a proxy, or a DNS name, so the cluster knows its server by another address.
func TestAnOutageDoesNotTurnLaterClientsFromTheKubeconfigsAddress(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	credentials, cluster := selfSigned(t), apitest.New(t).Handler(apitest.Admin)
	var members, up atomic.Value
	named := func(name string) *httptest.Server {
		return serveTLS(t, credentials, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(api.ServersHeader, members.Load().(string))
			cluster.ServeHTTP(w, r)
		}), func() error {
			if up.Load() != name {
				return errors.New("down")
			}
			return nil
		})
	}
	given, learned := named("given"), named("learned")
	members.Store(learned.Listener.Addr().String())
	for _, name := range []string{"given", "learned", "given"} {
		up.Store(name)
		c := connect(t, credentials, given)
		if first := c.Servers()[0]; first != given.Listener.Addr().String() {
			t.Errorf("a new client starts with the learned server, %s", first)
		}
		if _, err := c.Status(t.Context()); err != nil {
			t.Fatalf("with only the %s server up: %v", name, err)
		}
	}
}

func TestKubeconfigOverTLS(t *testing.T) {
	ours, theirs := selfSigned(t), selfSigned(t)
	server := serveTLS(t, ours, apitest.New(t).Handler(apitest.Admin), func() error { return nil })
	if _, err := connect(t, ours, server).Status(t.Context()); err != nil {
		t.Error(err)
	}
	if _, err := connect(t, theirs, server).Status(t.Context()); err == nil || !strings.Contains(err.Error(), "does not belong to the cluster") {
		t.Error(err)
	}
}

func TestKubeconfigLeavesOutOtherClusters(t *testing.T) {
	ours := selfSigned(t)
	ours.Servers, ours.Namespace = []string{"s1:1", "s2:2"}, "shop"
	entry := func(name, serverName string, ca []byte) string {
		return fmt.Sprintf("- name: %s\n  cluster: {server: 'https://%[1]s:9', tls-server-name: %q, certificate-authority-data: %q}\n",
			name, serverName, base64.StdEncoding.EncodeToString(ca))
	}
	others := entry("staging", "berth", selfSigned(t).CA) + entry("public", "berth", nil) + entry("kubernetes", "", ours.CA)
	text := strings.Replace(kubeconfigOf(t, ours), "clusters:\n", "clusters:\n"+others, 1)

	read, err := client.ReadKubeconfig(save(t, strings.Replace(text, "current-context: berth", "current-context: berth-2", 1)))
	if err != nil || !slices.Equal(read.Servers, []string{"s2:2", "s1:1"}) || read.Namespace != "shop" {
		t.Errorf("got %v in %q: %v", read.Servers, read.Namespace, err)
	}
	for change, want := range map[[2]string]string{
		{"cluster: berth\n", "cluster: kubernetes\n"}:       "not a berth cluster",
		{"current-context: berth", "current-context: gone"}: `no context "gone"`,
		{"https://s1", "http://s1"}:                         "must be https",
		{"client-key-data: ", "client-key-data: !!int "}:    "not a kubeconfig",
	} {
		if _, err := client.New(save(t, strings.Replace(text, change[0], change[1], 1))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: %v", change, err)
		}
	}
}
