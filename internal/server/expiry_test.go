package server

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
	"berth.dev/berth/internal/server/quorum"
	"berth.dev/berth/transport"
)

// watchWith is a request for a watch that shows this certificate.
func watchWith(t *testing.T, certificate *x509.Certificate) *http.Request {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/secrets?watch=true&timeoutSeconds=120", nil)
	request.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}}
	return request
}

func certificateForAMinute(t *testing.T) *x509.Certificate {
	certificate, key, err := transport.NewClusterSecret().IssueUser("brief", transport.AccessOperator, "", time.Now().Add(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		t.Fatal(err)
	}
	return pair.Leaf
}

func TestACertificateExpiresOnAnOpenConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request := watchWith(t, certificateForAMinute(t))
		if who, err := authenticate(request); err != nil || who.Name != "brief" {
			t.Fatalf("in time: %+v, %v", who, err)
		}
		time.Sleep(2 * time.Minute)
		if _, err := authenticate(request); !apierrors.IsUnauthorized(err) {
			t.Fatalf("too late: %v", err)
		}
	})
}

func TestAWatchEndsWithItsCertificate(t *testing.T) {
	for _, forwarded := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			request := watchWith(t, certificateForAMinute(t))
			if forwarded {
				who, _ := authenticate(request)
				request = watchWith(t, &x509.Certificate{Subject: pkix.Name{Organization: []string{string(transport.RoleServer)}, CommonName: "s2"}})
				request.Header.Set(userHeader, who.header())
			}
			leader := &server{quorum: new(quorum.Quorum), router: newRouter(nil), api: apiserver.New(apiserver.Config{Cluster: apitest.New(t)})}
			leader.router.setHere(new(leadership))
			began, answer := time.Now(), httptest.NewRecorder()
			leader.ServeHTTP(answer, request)
			if took := time.Since(began); took < time.Minute || took > time.Minute+time.Second || !strings.Contains(answer.Body.String(), "has expired") {
				t.Errorf("forwarded %v: the watch ended after %s, with %q", forwarded, took, answer.Body)
			}
		})
	}
}
