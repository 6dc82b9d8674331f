package apiserver

import (
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strconv"

	"github.com/munnerz/goautoneg"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/fsm"
)

const jsonType = "application/json"

// encoding is what Kubernetes' types expect. A task's output may hold any bytes.
var encoding = json.JoinOptions(json.Deterministic(true), jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true))

// unordered is quicker, for JSON that is only decoded again.
var unordered = json.JoinOptions(encoding, json.Deterministic(false))

var statusType = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}

func writeJSON(w http.ResponseWriter, code int, value any) error {
	data, err := json.Marshal(value, encoding)
	if err != nil {
		return err
	}
	writeEncoded(w, code, jsonType, data)
	return nil
}

func writeEncoded(w http.ResponseWriter, code int, mediaType string, data []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(code)
	_, _ = w.Write(data) // the caller has gone, and nobody is left to tell
}

// WriteError answers with a Kubernetes Status. What surely changed nothing and is
// worth trying again is a 503; a write whose outcome is not known is a 504.
func WriteError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	_ = writeJSON(w, int(status.Code), status) // a Status always encodes
}

func statusOf(err error) metav1.Status {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	switch {
	case ok:
	case errors.Is(err, fsm.ErrOutcomeUnknown):
		// With a Retry-After, client-go would send the write again.
		failure = apierrors.NewTimeoutError(err.Error(), 0)
	case errors.Is(err, fsm.ErrNotLeader):
		failure = Unavailable("the cluster has no leader; nothing was changed")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		failure = apierrors.NewTimeoutError("the request did not finish in time", 0)
	default:
		failure = apierrors.NewInternalError(err)
	}
	status := failure.ErrStatus
	status.TypeMeta = statusType
	return status
}

// Unavailable refuses a request that changed nothing, and tells the client to send it again.
func Unavailable(cause string) *apierrors.StatusError {
	err := apierrors.NewServiceUnavailable(cause)
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}

// Refusal is an error that a client gets as it stands.
func Refusal(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

var (
	errNoRoute = Refusal(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
	errMethod  = Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "the server does not allow this method on the requested resource")
)

// form is how a caller wants objects shown.
type form int

const (
	asObject form = iota
	asTable
	asMetadata
	asYAML // of one object
)

func (c *call) negotiate() (form, error) {
	switch policy := metav1.IncludeObjectPolicy(c.query.Get("includeObject")); policy {
	case "", metav1.IncludeNone, metav1.IncludeMetadata, metav1.IncludeObject:
	default:
		return 0, apierrors.NewBadRequest("includeObject must be None, Metadata or Object")
	}
	accept := c.r.Header.Get("Accept")
	if accept == "" || accept == jsonType {
		return asObject, nil
	}
	for _, clause := range goautoneg.ParseAccept(accept) {
		if single := c.name != "" || c.verb == verbCreate; single && clause.Type == "application" && clause.SubType == "yaml" {
			return asYAML, nil
		}
		if clause.Type != "*" && (clause.Type != "application" || clause.SubType != "json" && clause.SubType != "*") {
			continue
		}
		switch as := clause.Params["as"]; {
		case as == "":
			return asObject, nil
		case clause.Params["g"] != metav1.GroupName || clause.Params["v"] != "v1":
		case as == "Table":
			return asTable, nil
		case as == "PartialObjectMetadata" || as == "PartialObjectMetadataList":
			return asMetadata, nil
		}
	}
	return 0, Refusal(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "accept application/json, or for one object application/yaml")
}
