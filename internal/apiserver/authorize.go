package apiserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// Role is what a user may do.
type Role string

// The roles. Each may do all that the one before may.
const (
	Viewer   Role = "viewer"   // reads everything but Secrets
	Operator Role = "operator" // also writes, cordons and drains
	Admin    Role = "admin"    // also sets trust, revokes, makes tokens and users, and deletes Nodes
)

func (r Role) known() bool { return r == Viewer || r == Operator || r == Admin }

// User is an authenticated caller.
type User struct {
	Name string
	Role Role
	// Namespace, unless it is empty, is the only one in which the role holds.
	Namespace string
	// Expires, unless it is zero, is when the user's certificate does.
	Expires time.Time
}

// ForClusterAdmins is why anyone but a ClusterAdmin is refused.
const ForClusterAdmins = "that is for admins of the whole cluster"

// ClusterAdmin reports whether the user is an admin, and not of one namespace only.
func (u User) ClusterAdmin() bool { return u.Role == Admin && u.Namespace == "" }

// CheckExpiry fails once the user's certificate has expired. A connection or a watch can outlast it.
func (u User) CheckExpiry() error {
	if !u.Expires.IsZero() && time.Now().After(u.Expires) {
		return apierrors.NewUnauthorized("the client certificate has expired; see `berth user create`")
	}
	return nil
}

// CheckStanding fails once the user is revoked or has expired.
func (u User) CheckStanding(view *fsm.View) error {
	if view.Revoked(api.RevokeUser, u.Name) {
		return apierrors.NewUnauthorized(fmt.Sprintf("user %q is revoked", u.Name))
	}
	return u.CheckExpiry()
}

type userKey struct{}

// WithUser names the caller of the request that has this context. A request with none gets a 401.
func WithUser(ctx context.Context, user User) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

// denial says why the user may not do t. It is empty if they may.
func (u User) denial(t target) string {
	kind := t.resource.Kind
	switch {
	case !u.Role.known():
		return fmt.Sprintf("berth has no role %q", u.Role)
	case t.resource.Plural == statusResource.Plural && t.reads():
		return ""
	case u.Namespace != "" && !u.within(t):
		return fmt.Sprintf("the role holds only in namespace %q", u.Namespace)
	case u.Role == Viewer && kind == api.KindSecret:
		return "a viewer has no access to secrets"
	case t.sub == "pprof" && !u.ClusterAdmin():
		return ForClusterAdmins
	case t.reads():
		return ""
	case u.Role == Viewer:
		return "a viewer only reads"
	case u.Role == Admin:
		return ""
	// A node that enrols again takes its tier from its token, so deleting one can raise its trust.
	case kind == api.KindRevocation, t.resource.Plural == tokensResource.Plural, t.resource.Plural == usersResource.Plural,
		kind == api.KindNode && t.verb != verbUpdate && t.verb != verbPatch:
		return "that is for admins"
	}
	return ""
}

// pathDenial is denial for reading a path outside the resources.
func (u User) pathDenial(path string) string {
	switch {
	case path == metricsPath: // it names nodes, and every namespace's workloads
		return u.denial(target{verb: verbList, resource: api.KindNode.Resource()})
	case strings.HasPrefix(path, profilesPath) && !u.ClusterAdmin():
		return ForClusterAdmins
	}
	return ""
}

func (u User) within(t target) bool {
	if t.resource.Kind == api.KindNamespace {
		return t.name == u.Namespace && t.verb == verbGet
	}
	return t.resource.Namespaced && t.namespace == u.Namespace
}

func (c *call) forbidden(action, denial string) error {
	return apierrors.NewForbidden(c.resource.GroupResource(), c.name, fmt.Errorf("user %q cannot %s: %s", c.user.Name, action, denial))
}

func (c *call) checkStanding() error { return c.user.CheckStanding(c.cluster.State().View()) }

// mayIssue guards a credential, which outlives the request. A deposed leader may not know that the caller is revoked.
func (c *call) mayIssue() error { return errors.Join(c.linearize(), c.checkStanding()) }
