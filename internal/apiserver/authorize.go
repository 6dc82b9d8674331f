package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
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

func (u User) within(t target) bool {
	if t.resource.Kind == api.KindNamespace {
		return t.name == u.Namespace && t.verb == verbGet
	}
	return t.resource.Namespaced && t.namespace == u.Namespace
}

func (c *call) forbidden(action, denial string) error {
	return apierrors.NewForbidden(c.resource.GroupResource(), c.name, fmt.Errorf("user %q cannot %s: %s", c.user.Name, action, denial))
}

// checkRevocation fails once the caller is revoked.
func (c *call) checkRevocation() error {
	if c.cluster.State().View().Revoked(api.RevokeUser, c.user.Name) {
		return apierrors.NewUnauthorized(fmt.Sprintf("user %q is revoked", c.user.Name))
	}
	return nil
}

// whoAmI answers `kubectl auth whoami`.
func (c *call) whoAmI() error {
	var review authenticationv1.SelfSubjectReview
	if err := c.decodeBody(&review, authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview")); err != nil {
		return err
	}
	review.Status.UserInfo = authenticationv1.UserInfo{Username: c.user.Name, Groups: []string{"berth:" + string(c.user.Role)}}
	if c.user.Namespace != "" {
		review.Status.UserInfo.Extra = map[string]authenticationv1.ExtraValue{api.Group + "/namespace": {c.user.Namespace}}
	}
	return writeJSON(c.w, http.StatusCreated, &review)
}

// canI answers `kubectl auth can-i`.
func (c *call) canI() error {
	var review authorizationv1.SelfSubjectAccessReview
	if err := c.decodeBody(&review, authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview")); err != nil {
		return err
	}
	var denial string
	switch asked := review.Spec; {
	case asked.ResourceAttributes != nil:
		denial = c.user.denialOf(asked.ResourceAttributes)
	case asked.NonResourceAttributes == nil:
		return c.malformed(errors.New("spec needs resourceAttributes or nonResourceAttributes"))
	case asked.NonResourceAttributes.Verb != verbGet:
		denial = "paths outside the resources can only be read"
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: denial == "", Reason: denial}
	return writeJSON(c.w, http.StatusCreated, &review)
}

// whatCanI answers `kubectl auth can-i --list`.
func (c *call) whatCanI() error {
	var review authorizationv1.SelfSubjectRulesReview
	if err := c.decodeBody(&review, authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectRulesReview")); err != nil {
		return err
	}
	review.Status = authorizationv1.SubjectRulesReviewStatus{}
	for _, resource := range routable {
		allowed := slices.DeleteFunc(slices.Sorted(maps.Keys(c.routes[resource.Plural])), func(verb string) bool {
			return c.user.denial(target{verb: verb, resource: resource, namespace: review.Spec.Namespace}) != ""
		})
		if len(allowed) > 0 {
			rule := authorizationv1.ResourceRule{Verbs: allowed, APIGroups: []string{resource.Group}, Resources: []string{resource.Plural}}
			review.Status.ResourceRules = append(review.Status.ResourceRules, rule)
		}
	}
	return writeJSON(c.w, http.StatusCreated, &review)
}

// denialOf denies a wildcard if it denies any resource that the wildcard stands for.
func (u User) denialOf(asked *authorizationv1.ResourceAttributes) (denial string) {
	matched := false
	for _, resource := range routable {
		if asked.Resource == "*" || asked.Resource == resource.Plural {
			matched = true
			denial = cmp.Or(denial, u.denial(target{verb: asked.Verb, resource: resource, namespace: asked.Namespace, name: asked.Name}))
		}
	}
	if !matched {
		return fmt.Sprintf("berth has no resource %q", asked.Resource)
	}
	return denial
}
