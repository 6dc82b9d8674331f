package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// startAPIServer returns once the API server is ready.
func (c *kube) startAPIServer(ctx context.Context) error {
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	key, err := signingKey()
	if err != nil {
		return err
	}
	c.url = "https://" + loopback(ports[0])
	token := rand.Text()
	err = errors.Join(
		c.procs.writeFile("signing.key", key),
		c.procs.writeFile("tokens.csv", token+",bench,bench,system:masters\n"),
		c.procs.writeFile("kubeconfig", fmt.Sprintf(kubeconfig, c.url, token)),
		c.procs.writeFile("scheduler.yaml", kubeSchedulerConfig))
	if err != nil {
		return err
	}
	err = c.procs.spawn("kube-apiserver", "kube-apiserver",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", ports[0]),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--etcd-servers="+strings.Join(c.urls, ","),
		"--cert-dir=certs", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
		"--service-account-issuer="+c.url,
		"--service-account-key-file=signing.key", "--service-account-signing-key-file=signing.key",
		// Both plugins wait on controllers, which do not run here.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
	if err != nil {
		return err
	}
	return retry(ctx, func(ctx context.Context) error { return c.connect(ctx, token) })
}

// connect trusts the API server's self-signed certificate and checks that it
// is ready.
func (c *kube) connect(ctx context.Context, token string) error {
	cert, err := os.ReadFile(filepath.Join(c.procs.dir, "certs", "apiserver.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	c.apiserver = newHTTPAPI(&tls.Config{RootCAs: roots})
	c.apiserver.header.Set("Authorization", "Bearer "+token)
	// Metadata-only replies spare the server most of its JSON encoding.
	c.apiserver.header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,*/*")
	if err := c.apiserver.do(ctx, "GET", c.url+"/readyz", nil, nil); err != nil {
		c.apiserver.client.CloseIdleConnections()
		return err
	}
	return c.apiserver.do(ctx, "GET", c.url+"/api/v1/namespaces/default", nil, nil)
}

// signingKey makes the service account key that the API server insists on.
func signingKey() (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), err
}
