package server

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/transport"
)

// Through the API a node could set its own tier, and read every Secret.
func TestANodesCertificateDoesNotOpenTheAPI(t *testing.T) {
	forwardAnAdmin := func(as transport.Role) (caller, error) {
		certificate := &x509.Certificate{Subject: pkix.Name{Organization: []string{string(as)}, CommonName: "m1"}}
		return authenticate(&http.Request{
			Header: http.Header{userHeader: {caller{Name: "admin", Role: apiserver.Admin}.header()}},
			TLS:    &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}},
		})
	}
	if who, err := forwardAnAdmin(transport.RoleServer); err != nil || who.Role != apiserver.Admin {
		t.Errorf("a server gets %+v, %v", who, err)
	}
	if who, err := forwardAnAdmin(transport.RoleNode); !apierrors.IsForbidden(err) {
		t.Errorf("a node gets %+v, %v", who, err)
	}
}

// Were the header ignored, `kubectl --as viewer` would act with the caller's own rights.
func TestImpersonationIsRefused(t *testing.T) {
	request := watchWith(t, certificateForAMinute(t))
	request.Header.Set("Impersonate-User", "viewer")
	if who, err := authenticate(request); !apierrors.IsForbidden(err) {
		t.Errorf("got %+v, %v", who, err)
	}
}
