package apiserver

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

const (
	defaultUserTTL = 365 * 24 * time.Hour
	maxUserTTL     = 10 * defaultUserTTL
)

// userName fits a certificate's common name, and a Revocation's value.
var userName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,63}$`)

func (c *call) createUser() error {
	body, err := c.readBody()
	if err != nil {
		return err
	}
	// A misspelt namespace that was ignored would give the role in all of them.
	c.query.Set("fieldValidation", "Strict")
	var request api.UserRequest
	if err := c.decode(body, &request); err != nil {
		return err
	}
	if errs := validateUser(request); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: api.Group, Kind: "User"}, request.Name, errs)
	}
	// A deposed leader may not know that the caller is revoked, and a credential outlives the request.
	if err := errors.Join(c.linearize(), c.checkRevocation()); err != nil {
		return err
	}
	if c.name = request.Name; c.cluster.State().View().Revoked(api.RevokeUser, c.name) {
		return c.conflict(errors.New("the name is revoked; choose another, since lifting the revocation would revive its old credentials"))
	}
	expires := time.Now().Add(request.TTL.Or(defaultUserTTL)).UTC().Truncate(time.Second)
	certificate, key, err := c.secrets.IssueUser(request.Name, transport.Access(request.Role), request.Namespace, expires)
	if err != nil {
		return err
	}
	c.logger.Info("issued a user's credential", "user", request.Name, "role", request.Role, "namespace", request.Namespace, "by", c.user.Name)
	return writeJSON(c.w, http.StatusCreated, api.UserCredential{Certificate: string(certificate), Key: string(key), Expires: expires})
}

func validateUser(request api.UserRequest) (errs field.ErrorList) {
	if !userName.MatchString(request.Name) {
		errs = append(errs, field.Invalid(field.NewPath("name"), request.Name, "use a letter or digit, then up to 63 of those or of . _ @ + -"))
	}
	if role := Role(request.Role); !role.known() {
		errs = append(errs, field.NotSupported(field.NewPath("role"), role, []Role{Viewer, Operator, Admin}))
	}
	if request.Namespace != "" {
		for _, problem := range validation.IsDNS1123Label(request.Namespace) {
			errs = append(errs, field.Invalid(field.NewPath("namespace"), request.Namespace, problem))
		}
	}
	if ttl := request.TTL.Or(0); request.TTL != "" && (ttl <= 0 || ttl > maxUserTTL) {
		errs = append(errs, field.Invalid(field.NewPath("ttl"), request.TTL, fmt.Sprintf("must be a duration above 0, and at most %.0fh", maxUserTTL.Hours())))
	}
	return errs
}
