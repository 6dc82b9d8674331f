package apiserver

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	operator "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// maxSelector bounds each selector, in bytes. Every object of a list is tested against it.
const maxSelector = 32 << 10

type fieldGetters map[string]func(fsm.Record) string

func ofRecord[R fsm.Record](get func(R) string) func(fsm.Record) string {
	return func(r fsm.Record) string { return get(r.(R)) }
}

func ofObject[O api.Object](get func(O) string) func(fsm.Record) string {
	return func(r fsm.Record) string { return get(r.Object().(O)) }
}

var (
	commonFields = fieldGetters{
		"metadata.name":      func(r fsm.Record) string { return r.Header().Name },
		"metadata.namespace": func(r fsm.Record) string { return r.Header().Namespace },
	}
	kindFields = map[api.Kind]fieldGetters{
		api.KindWorkload: {"spec.mode": ofRecord(func(w *fsm.Workload) string { return string(w.Spec().Mode) })},
		api.KindTask: {
			"spec.workload": ofRecord(func(t *fsm.Task) string { return t.Template.Workload }),
			"spec.node":     ofRecord(func(t *fsm.Task) string { return t.Node }),
			"status.phase":  ofRecord(func(t *fsm.Task) string { return string(t.State.Phase) }),
			// An attempt has ended, or the node refuses the task.
			"status.hasOutcome": ofRecord(func(t *fsm.Task) string { return strconv.FormatBool(t.State.Outcome != nil) }),
		},
		api.KindCommit: {"status.phase": ofRecord(func(c *fsm.Commit) string { return string(c.Phase()) })},
		api.KindNode: {
			"spec.trust":         ofRecord(func(n *fsm.Node) string { return string(n.Spec.Trust) }),
			"spec.unschedulable": ofRecord(func(n *fsm.Node) string { return strconv.FormatBool(n.Spec.Unschedulable) }),
			"status.liveness":    ofRecord(func(n *fsm.Node) string { return string(n.Liveness) }),
		},
		api.KindRevocation: {"spec.type": ofRecord(func(r *fsm.Revocation) string { return string(r.Spec.Type) })},
		api.KindNamespace:  {"status.phase": ofObject(func(n *api.Namespace) string { return string(n.Status.Phase) })},
		api.KindSecret:     {"type": ofObject(func(s *api.Secret) string { return string(s.Type) })},
		api.KindEvent: {
			"involvedObject.apiVersion":      ofObject(func(e *api.Event) string { return e.InvolvedObject.APIVersion }),
			"involvedObject.kind":            ofObject(func(e *api.Event) string { return e.InvolvedObject.Kind }),
			"involvedObject.namespace":       ofObject(func(e *api.Event) string { return e.InvolvedObject.Namespace }),
			"involvedObject.name":            ofObject(func(e *api.Event) string { return e.InvolvedObject.Name }),
			"involvedObject.uid":             ofObject(func(e *api.Event) string { return string(e.InvolvedObject.UID) }),
			"involvedObject.resourceVersion": ofObject(func(e *api.Event) string { return e.InvolvedObject.ResourceVersion }),
			"involvedObject.fieldPath":       ofObject(func(e *api.Event) string { return e.InvolvedObject.FieldPath }),
			"reason":                         ofObject(func(e *api.Event) string { return e.Reason }),
			"reportingComponent":             ofObject(func(e *api.Event) string { return e.ReportingController }),
			"source":                         ofObject(func(e *api.Event) string { return e.Source.Component }),
			"type":                           ofObject(func(e *api.Event) string { return e.Type }),
		},
	}
)

// selection is the objects that a list, a watch or a deletion of many asks for.
type selection struct {
	metainternal.ListOptions
	server    *Server
	kind      api.Kind
	namespace string
	terms     []fieldTerm
}

type fieldTerm struct {
	get   func(fsm.Record) string
	value string
	equal bool
}

// decodeOptions reads Kubernetes' options from the query.
func (c *call) decodeOptions(into runtime.Object) error {
	if len(c.query) == 0 {
		return nil
	}
	if err := metascheme.ParameterCodec.DecodeParameters(c.query, metav1.SchemeGroupVersion, into); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func invalidOptions(kind string, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: kind}, "", errs)
}

func (c *call) selection() (*selection, error) {
	if len(c.query.Get("labelSelector")) > maxSelector || len(c.query.Get("fieldSelector")) > maxSelector {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("a selector may have at most %d bytes", maxSelector))
	}
	if err := checkValueSets(c.query.Get("labelSelector")); err != nil {
		return nil, err
	}
	s := &selection{server: c.Server, kind: c.resource.Kind, namespace: c.namespace}
	s.LabelSelector, s.FieldSelector = labels.Everything(), fields.Everything()
	if err := c.decodeOptions(&s.ListOptions); err != nil {
		return nil, err
	}
	if err := invalidOptions("ListOptions", listvalidation.ValidateListOptions(&s.ListOptions, true)); err != nil {
		return nil, err
	}
	getters := maps.Clone(commonFields)
	maps.Copy(getters, kindFields[s.kind])
	for _, term := range s.FieldSelector.Requirements() {
		if getters[term.Field] == nil {
			supported := strings.Join(slices.Sorted(maps.Keys(getters)), ", ")
			return nil, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %q; %s have %s", term.Field, c.resource.Plural, supported))
		}
		s.terms = append(s.terms, fieldTerm{getters[term.Field], term.Value, term.Operator != operator.NotEquals})
	}
	return s, nil
}

// checkValueSets stops at the first bad value in parentheses. The library's error has them all, and takes time in the square of their number.
func checkValueSets(labelSelector string) error {
	for _, opened := range strings.Split(labelSelector, "(")[1:] {
		set, _, _ := strings.Cut(opened, ")")
		for value := range strings.SplitSeq(set, ",") {
			if faults := content.IsLabelValue(strings.TrimSpace(value)); len(faults) > 0 {
				return apierrors.NewBadRequest(fmt.Sprintf("the selector's value %.100q is not valid: %s", value, faults[0]))
			}
		}
	}
	return nil
}

// pick returns the record, revealed, if it is selected. Otherwise, and for nil, it returns nil.
func (s *selection) pick(record fsm.Record) (fsm.Record, error) {
	if sealed, ok := record.(*fsm.Secret); ok && !s.covers(sealed.Meta.Namespace) {
		return nil, nil
	}
	record, err := s.server.reveal(record)
	if record == nil {
		return nil, err
	}
	for _, term := range s.terms {
		if (term.get(record) == term.value) != term.equal {
			return nil, nil
		}
	}
	header := record.Header()
	if !s.covers(header.Namespace) || !s.LabelSelector.Matches(labels.Set(header.Labels)) {
		return nil, nil
	}
	return record, nil
}

func (s *selection) covers(namespace string) bool {
	return s.namespace == "" || s.namespace == namespace
}

// position is the last record of a page.
type position struct {
	Cursor string `json:"cursor"`
	// TaskID serves instead in a node's index, which is in order of age.
	TaskID uint64 `json:"task,omitzero"`
}

func positionOf(record fsm.Record) position {
	p := position{Cursor: record.Header().Cursor}
	if task, ok := record.(*fsm.Task); ok {
		p.TaskID = task.ID
	}
	return p
}

// records yields the selected records that follow a position.
func (s *selection) records(from snapshot, after position) iter.Seq2[fsm.Record, error] {
	return func(yield func(fsm.Record, error) bool) {
		for candidate := range s.candidates(from, after) {
			if record, err := s.pick(candidate); (record != nil || err != nil) && !yield(record, err) {
				return
			}
		}
	}
}

// candidates uses an index where the selectors allow one.
func (s *selection) candidates(from snapshot, after position) iter.Seq[fsm.Record] {
	if name, ok := s.FieldSelector.RequiresExactMatch("metadata.name"); ok && after.Cursor == "" && (s.namespace != "" || !s.kind.Resource().Namespaced) {
		return slices.Values([]fsm.Record{from.Get(s.kind, s.namespace, name)})
	}
	if s.kind != api.KindTask {
		return from.List(s.kind, s.namespace, after.Cursor)
	}
	view := from.(*fsm.View)
	if node, ok := s.FieldSelector.RequiresExactMatch("spec.node"); ok {
		return func(yield func(fsm.Record) bool) {
			for task := range view.TasksOn(node) {
				if task.ID > after.TaskID && !yield(task) {
					return
				}
			}
		}
	}
	workload, ok := s.FieldSelector.RequiresExactMatch("spec.workload")
	if !ok {
		workload, ok = s.LabelSelector.RequiresExactMatch(api.WorkloadLabel)
	}
	if ok && len(validation.IsDNS1123Subdomain(workload)) > 0 {
		return func(func(fsm.Record) bool) {}
	} else if ok {
		return tasksOfWorkload(view, s.namespace, workload, after.Cursor)
	}
	return view.List(s.kind, s.namespace, after.Cursor)
}

// tasksOfWorkload is View.List for the tasks of workloads with one name. It seeks past those of all others.
func tasksOfWorkload(view *fsm.View, namespace, workload, cursor string) iter.Seq[fsm.Record] {
	return func(yield func(fsm.Record) bool) {
		for seek := true; seek; {
			seek = false
			for record := range view.List(api.KindTask, namespace, cursor) {
				if has := record.(*fsm.Task).Template; has.Workload != workload {
					// A workload's key is the cursor before its first task, and no name sorts after "~".
					if seek, cursor = true, api.Key(has.Namespace, "~"); has.Workload < workload {
						cursor = api.Key(has.Namespace, workload)
					}
					break
				}
				if !yield(record) {
					return
				}
			}
		}
	}
}

// parseVersion returns 0 for "".
func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("resourceVersion %q is not a number", text))
	}
	return version, nil
}
