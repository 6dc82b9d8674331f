package server

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/transport"
)

func TestACertificateExpiresOnAnOpenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certificate, key, err := transport.NewClusterSecret().IssueUser("brief", transport.AccessViewer, "", time.Now().Add(time.Hour))
		if err != nil {
			t.Fatal(err)
		}
		pair, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			t.Fatal(err)
		}
		request := &http.Request{TLS: &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{pair.Leaf}}}}
		if who, err := authenticate(request); err != nil || who.Name != "brief" {
			t.Fatalf("in time: %+v, %v", who, err)
		}
		time.Sleep(2 * time.Hour)
		if _, err := authenticate(request); !apierrors.IsUnauthorized(err) {
			t.Fatalf("too late: %v", err)
		}
	})
}
