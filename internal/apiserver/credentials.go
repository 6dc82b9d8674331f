package apiserver

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

// readCredentialRequest refuses unknown fields. A misspelt namespace or tier that was ignored would give more than was meant.
func (c *call) readCredentialRequest(into any) error {
	body, err := c.readBody()
	if err != nil || len(body) == 0 {
		return err
	}
	c.query.Set("fieldValidation", metav1.FieldValidationStrict)
	return c.decode(body, into)
}

func (c *call) createToken() error {
	var request api.TokenRequest
	if err := c.readCredentialRequest(&request); err != nil {
		return err
	}
	switch {
	case request.Trust != "" && request.Trust.Rank() < 0:
		return apierrors.NewBadRequest(fmt.Sprintf("trust must be discovered, paired or pinned, not %q", request.Trust))
	case request.TTL != "" && request.TTL.Or(0) <= 0:
		return apierrors.NewBadRequest(fmt.Sprintf("ttl must be a duration above 0, such as 24h, not %q", request.TTL))
	}
	if err := c.mayIssue(); err != nil {
		return err
	}
	token, err := c.cluster.CreateToken(request)
	if err != nil {
		return err
	}
	return writeJSON(c.w, http.StatusCreated, token)
}

func (c *call) createUser() error {
	var request api.UserRequest
	if err := c.readCredentialRequest(&request); err != nil {
		return err
	}
	if errs := request.Validate(); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: api.Group, Kind: "User"}, request.Name, errs)
	}
	if err := c.mayIssue(); err != nil {
		return err
	}
	if c.name = request.Name; c.cluster.State().View().Revoked(api.RevokeUser, c.name) {
		return c.conflict(errors.New("the name is revoked; choose another, since lifting the revocation would revive its old credentials"))
	}
	expires := request.Expires(time.Now())
	certificate, key, err := c.secrets.IssueUser(request.Name, transport.Access(request.Role), request.Namespace, expires)
	if err != nil {
		return err
	}
	c.logger.Info("issued a user's credential", "user", request.Name, "role", request.Role, "namespace", request.Namespace, "by", c.user.Name)
	return writeJSON(c.w, http.StatusCreated, api.UserCredential{Certificate: string(certificate), Key: string(key), Expires: expires})
}
