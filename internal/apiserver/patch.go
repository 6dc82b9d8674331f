package apiserver

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
)

const maxPatchOperations = 10_000

// maxPatchList bounds each list in the kinds of patch whose time is not linear: a strategic
// merge compares every pair of items, and each operation of a JSON patch may shift them all.
var maxPatchList = map[types.PatchType]int{types.StrategicMergePatchType: api.MaxEntries, types.JSONPatchType: api.MaxArguments}

func init() {
	// The library's only setting for it. Without one, each "copy" can double the object.
	jsonpatch.AccumulatedCopySizeLimit = MaxBody
}

// patch is a request's body, in JSON.
type patch struct {
	kind  types.PatchType
	data  []byte
	force bool
	// members is data decoded, unless it is a JSON patch.
	members map[string]any
}

// namesVersion reports whether the patch may have a resourceVersion as its precondition.
func (p patch) namesVersion() bool { return bytes.Contains(p.data, []byte("resourceVersion")) }

// applies reports whether the call is a server-side apply.
func (c *call) applies() bool {
	return c.verb == verbPatch && c.mediaType() == string(types.ApplyYAMLPatchType)
}

func (c *call) readPatch() (p patch, err error) {
	switch p.kind = types.PatchType(c.mediaType()); p.kind {
	case types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType:
	default:
		return p, unsupportedMediaType(strings.Join([]string{
			string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType),
		}, ", ") + " or " + string(types.ApplyYAMLPatchType))
	}
	var options metav1.PatchOptions
	if err := c.decodeOptions(&options); err != nil {
		return p, err
	}
	if err := invalidOptions("PatchOptions", metavalidation.ValidatePatchOptions(&options, p.kind)); err != nil {
		return p, err
	}
	c.dryRun, p.force = len(options.DryRun) > 0, options.Force != nil && *options.Force

	if p.data, err = c.readBody(); err != nil {
		return p, err
	}
	if c.applies() {
		if p.data, err = c.yamlToJSON(p.data); err != nil {
			return p, err
		}
	}
	if p.kind != types.JSONPatchType && jsontext.Value(p.data).Kind() != '{' {
		return p, c.malformed(errors.New("the patch must be an object"))
	}
	var generic any
	if err := c.decodeJSON(p.data, &generic); err != nil { // also for its limits and its duplicate fields
		return p, err
	}
	if limit, bounded := maxPatchList[p.kind]; bounded && longestList(generic) > limit {
		return p, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d items for each list in this kind of patch", limit))
	}
	p.members, _ = generic.(map[string]any)
	return p, nil
}

func longestList(decoded any) (longest int) {
	switch decoded := decoded.(type) {
	case map[string]any:
		for _, member := range decoded {
			longest = max(longest, longestList(member))
		}
	case []any:
		for _, item := range decoded {
			longest = max(longest, len(decoded), longestList(item))
		}
	}
	return longest
}

func (c *call) patch() error {
	p, err := c.readPatch()
	if err != nil {
		return err
	}
	return c.update(func(live api.Object) (wanted change, err error) {
		wanted = change{exact: p.namesVersion(), applied: c.applies()}
		if wanted.applied {
			wanted.object, err = c.serverSideApply(live, p)
		} else {
			wanted.object = c.resource.New()
			err = c.applyPatch(p, live, wanted.object, c.resource.GroupVersionKind())
		}
		return wanted, err
	})
}

// applyPatch decodes the patched original into a new value of its type. A server-side apply is merged, with no owners.
func (c *call) applyPatch(p patch, original, into typed, kind schema.GroupVersionKind) error {
	data, err := json.Marshal(original, encoding)
	if err != nil {
		return err
	}
	if data, err = c.patchJSON(p, data, into); err != nil {
		return err
	}
	if len(data) > MaxBody {
		return ErrTooLarge
	}
	if err = c.decodeJSON(data, into); err == nil {
		err = setKind(into, kind)
	}
	if apierrors.IsBadRequest(err) {
		// The patch was well formed, and its result is not.
		return c.invalid(field.ErrorList{field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error())})
	}
	return err
}

// patchJSON takes the rules of a strategic merge from the type of model.
func (c *call) patchJSON(p patch, original []byte, model typed) (patched []byte, err error) {
	// Both libraries panic at some patches, such as a test against [null], or a map where a list's key belongs.
	defer func() {
		if recover() != nil {
			err = Refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "the patch cannot be applied: one of its values has the wrong type")
		}
	}()
	switch p.kind {
	case types.JSONPatchType:
		return c.applyJSONPatch(original, p.data)
	case types.StrategicMergePatchType:
		patched, err = strategicpatch.StrategicMergePatch(original, p.data, model)
	default:
		patched, err = jsonpatch.MergePatch(original, p.data)
	}
	if err != nil {
		return nil, c.malformed(err)
	}
	return patched, nil
}

func (c *call) applyJSONPatch(original, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	switch {
	case err != nil:
		return nil, c.malformed(err)
	case len(operations) > maxPatchOperations:
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d operations", maxPatchOperations))
	}
	patched, err := operations.Apply(original)
	if err != nil {
		return nil, Refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, c.explain(err))
	}
	return patched, nil
}
