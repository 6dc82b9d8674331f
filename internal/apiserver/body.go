package apiserver

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	yamlv4 "go.yaml.in/yaml/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

// Limits on a request's body.
const (
	// MaxBody is in bytes. It also bounds an object after a patch, and YAML after its aliases are expanded.
	MaxBody  = 3 << 20
	maxDepth = 64
	// maxObjects bounds the memory of a body that is mostly braces.
	maxObjects = 200_000
)

// ErrTooLarge refuses what passes MaxBody.
var ErrTooLarge = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes", MaxBody))

var (
	errTooDeep = apierrors.NewBadRequest(fmt.Sprintf("the body nests deeper than %d levels", maxDepth))
	errTooMany = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d nested objects", maxObjects))

	protobufMagic = []byte("k8s\x00")
)

func (c *call) readBody() ([]byte, error) {
	if c.r.ContentLength > MaxBody {
		return nil, ErrTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(c.r.Body, MaxBody+1))
	switch {
	case err != nil:
		return nil, apierrors.NewBadRequest("read the body: " + err.Error())
	case len(data) > MaxBody:
		return nil, ErrTooLarge
	}
	return data, nil
}

func (c *call) mediaType() string {
	header := c.r.Header.Get("Content-Type")
	if header == "" || header == jsonType {
		return jsonType
	}
	mediaType, _, _ := mime.ParseMediaType(header) // a malformed one is refused as unsupported
	return mediaType
}

func unsupportedMediaType(accepted string) error {
	return Refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, "the body must be "+accepted)
}

// typed is a pointer to a struct with a TypeMeta.
type typed interface{ GetObjectKind() schema.ObjectKind }

// decodeBody reads a body of JSON, YAML or, for Kubernetes' own types, protobuf.
func (c *call) decodeBody(into typed, kind schema.GroupVersionKind) error {
	data, err := c.readBody()
	if err != nil {
		return err
	}
	if err := c.decode(data, into); err != nil {
		return err
	}
	return setKind(into, kind)
}

func (c *call) decode(data []byte, into any) (err error) {
	switch message, isMessage := into.(interface{ Unmarshal([]byte) error }); c.mediaType() {
	case jsonType:
		return c.decodeJSON(data, into)
	case runtime.ContentTypeYAML:
		if data, err = c.yamlToJSON(data); err != nil {
			return err
		}
		return c.decodeJSON(data, into)
	case runtime.ContentTypeProtobuf:
		// berth's own kinds have the method too, but only from their metadata.
		if isMessage && (c.resource.Group == "" || c.sub == "scale" || c.r.Method == http.MethodDelete) {
			var envelope runtime.Unknown
			body, ok := bytes.CutPrefix(data, protobufMagic)
			if !ok || envelope.Unmarshal(body) != nil || message.Unmarshal(envelope.Raw) != nil {
				return apierrors.NewBadRequest("the body is not valid protobuf")
			}
			into.(typed).GetObjectKind().SetGroupVersionKind(envelope.GroupVersionKind())
			return nil
		}
	}
	return unsupportedMediaType("application/json or application/yaml")
}

// setKind fills in an object's apiVersion and kind, and refuses others.
func setKind(obj typed, want schema.GroupVersionKind) error {
	got := obj.GetObjectKind().(*metav1.TypeMeta)
	apiVersion := want.GroupVersion().String()
	if got.Kind != "" && got.Kind != want.Kind || got.APIVersion != "" && got.APIVersion != apiVersion {
		return apierrors.NewBadRequest(fmt.Sprintf("the body is a %q of %q, not a %s of %s", got.Kind, got.APIVersion, want.Kind, apiVersion))
	}
	got.APIVersion, got.Kind = apiVersion, want.Kind
	return nil
}

// decodeJSON treats unknown and duplicate fields as the fieldValidation parameter says.
func (c *call) decodeJSON(data []byte, into any) error {
	if err := c.checkJSON(data); err != nil {
		return err
	}
	complaints, err := kubejson.UnmarshalStrict(data, into)
	if err != nil {
		return c.malformed(err)
	}
	return c.complain(complaints)
}

func (c *call) complain(complaints []error) error {
	switch validation := c.query.Get("fieldValidation"); {
	case len(complaints) == 0 || validation == metav1.FieldValidationIgnore:
	case validation == metav1.FieldValidationStrict:
		return apierrors.NewBadRequest(runtime.NewStrictDecodingError(complaints).Error())
	default:
		const maxWarning = 256
		for _, complaint := range complaints {
			text := complaint.Error()
			if warning, err := utilnet.NewWarningHeader(299, "-", text[:min(len(text), maxWarning)]); err == nil {
				c.w.Header().Add("Warning", warning)
			}
		}
	}
	return nil
}

// malformed refuses a body that a parser or a patch could not take.
func (c *call) malformed(cause error) error { return apierrors.NewBadRequest(c.explain(cause)) }

// explain is the text of a library's error, which may quote the body or the stored object.
func (c *call) explain(cause error) string {
	if c.resource.Kind == api.KindSecret {
		return "the body does not make a valid Secret (details are withheld, since they could quote it); values under data must be base64"
	}
	return cause.Error()
}

// checkJSON enforces the limits on nesting, before any work that they bound.
func (c *call) checkJSON(data []byte) error {
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= maxDepth {
		return nil
	}
	tokens := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for objects := 0; ; {
		token, err := tokens.ReadToken()
		if token.Kind() == '{' {
			objects++
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return c.malformed(err)
		case tokens.StackDepth() > maxDepth:
			return errTooDeep
		case objects > maxObjects:
			return errTooMany
		}
	}
}

func (c *call) yamlToJSON(data []byte) ([]byte, error) {
	if jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true)) {
		return data, nil
	}
	var document yamlv4.Node
	if err := yamlv4.Unmarshal(data, &document); err != nil {
		return nil, c.malformed(err)
	}
	if _, err := expand(&document, 0, MaxBody); err != nil {
		return nil, err
	}
	converted, duplicates := yaml.YAMLToJSONStrict(data)
	if duplicates == nil {
		return converted, nil
	}
	converted, err := yaml.YAMLToJSON(data)
	if err != nil {
		return nil, c.malformed(err)
	}
	return converted, c.complain([]error{errors.New(c.explain(duplicates))})
}

// expand takes a node's size, with aliases expanded, out of a budget of bytes, and returns the rest.
func expand(node *yamlv4.Node, depth, budget int) (rest int, err error) {
	switch budget -= 1 + len(node.Value); {
	case budget < 0:
		return 0, ErrTooLarge
	case depth > maxDepth:
		return 0, errTooDeep
	case node.Alias != nil:
		return expand(node.Alias, depth+1, budget)
	}
	for _, child := range node.Content {
		if budget, err = expand(child, depth+1, budget); err != nil {
			return 0, err
		}
	}
	return budget, nil
}
