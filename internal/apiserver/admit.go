package apiserver

import (
	"bytes"
	"cmp"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

// maxCauses bounds one refusal, whose message takes time in the square of their number.
const maxCauses = 100

func (c *call) invalid(errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(c.resource.GroupVersionKind().GroupKind(), c.name, errs[:min(len(errs), maxCauses)])
}

// admit validates an object, and its change from live if that is not nil.
// The fsm has the rules that depend on other objects, and those for specs that cannot change.
func (c *call) admit(obj, live api.Object) error {
	if live != nil && !equality.Semantic.DeepEqual(obj.GetOwnerReferences(), live.GetOwnerReferences()) {
		// Whoever sets an object's owner can have it deleted.
		if denial := c.user.denial(target{verb: verbDelete, resource: c.resource, namespace: c.namespace, name: c.name}); denial != "" {
			return c.forbidden("change metadata.ownerReferences", denial)
		}
	}
	errs := api.Validate(obj)
	switch obj := obj.(type) {
	case *api.Event:
		errs = validateEvent(obj)
	case *api.Secret:
		if live != nil {
			errs = append(errs, validateSecretChange(obj, live.(*api.Secret))...)
		}
	case *api.Node:
		was := live.(*api.Node).Spec.Trust
		if obj.Spec.Trust = cmp.Or(obj.Spec.Trust, was); obj.Spec.Trust != was && c.user.Role != Admin {
			return c.forbidden("change spec.trust", "that is for admins")
		}
	case *api.Revocation:
		if live == nil && obj.Spec == (api.RevocationSpec{Type: api.RevokeUser, Value: c.user.Name}) {
			return c.forbidden("revoke that user", "it would lock you out; revoke it as another admin")
		}
	}
	return c.invalid(errs)
}

func validateEvent(event *api.Event) field.ErrorList {
	name := func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	errs := apivalidation.ValidateObjectMeta(&event.ObjectMeta, true, name, field.NewPath("metadata"))
	if about := cmp.Or(event.InvolvedObject.Namespace, event.Namespace); about != event.Namespace {
		errs = append(errs, field.Invalid(field.NewPath("involvedObject", "namespace"), about, "must be the event's namespace"))
	}
	return errs
}

func validateSecretChange(secret, live *api.Secret) (errs field.ErrorList) {
	if secret.Type != live.Type {
		errs = append(errs, field.Invalid(field.NewPath("type"), secret.Type, "cannot be changed"))
	}
	if live.Immutable == nil || !*live.Immutable {
		return errs
	}
	if secret.Immutable == nil || !*secret.Immutable {
		errs = append(errs, field.Forbidden(field.NewPath("immutable"), "cannot be changed once it is set"))
	}
	if !maps.EqualFunc(secret.Data, live.Data, bytes.Equal) {
		errs = append(errs, field.Forbidden(field.NewPath("data"), "cannot be changed once immutable is set"))
	}
	return errs
}
