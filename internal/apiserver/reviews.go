package apiserver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"berth.dev/berth/api"
)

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
	default:
		denial = c.user.pathDenial(asked.NonResourceAttributes.Path)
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
			denial = cmp.Or(denial, u.denial(target{verb: asked.Verb, resource: resource, namespace: asked.Namespace, name: asked.Name, sub: asked.Subresource}))
		}
	}
	if !matched {
		return fmt.Sprintf("berth has no resource %q", asked.Resource)
	}
	return denial
}
