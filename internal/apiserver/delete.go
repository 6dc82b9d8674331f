package apiserver

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

const (
	// parallelDeletes lets the deletions of a collection share appends to the log.
	parallelDeletes = 128
	maxGraceSeconds = 365 * 24 * 60 * 60
)

// readDelete reads the options from the query and then from the body, if there is one.
func (c *call) readDelete() (request fsm.Delete, err error) {
	var options metav1.DeleteOptions
	if err := c.decodeOptions(&options); err != nil {
		return request, err
	}
	body, err := c.readBody()
	if err == nil && len(body) > 0 {
		err = c.decode(body, &options)
	}
	if err != nil {
		return request, err
	}
	options.DryRun = append(options.DryRun, c.query["dryRun"]...)
	errs := metavalidation.ValidateDeleteOptions(&options)
	if grace := options.GracePeriodSeconds; grace != nil && *grace > maxGraceSeconds {
		errs = append(errs, field.Invalid(field.NewPath("gracePeriodSeconds"), *grace, "must be at most a year"))
	}
	if err := invalidOptions("DeleteOptions", errs); err != nil {
		return request, err
	}
	c.dryRun = len(options.DryRun) > 0
	return c.deleteRequest(options)
}

func (c *call) deleteRequest(options metav1.DeleteOptions) (request fsm.Delete, err error) {
	request = fsm.Delete{Kind: c.resource.Kind, Namespace: c.namespace, Name: c.name}
	if grace := options.GracePeriodSeconds; grace != nil && *grace >= 0 {
		request.GraceSeconds = grace
	}
	if options.PropagationPolicy != nil {
		request.Propagation = *options.PropagationPolicy
	} else if orphan := options.OrphanDependents; orphan != nil && *orphan { //nolint:staticcheck // ignoring it would stop tasks
		request.Propagation = metav1.DeletePropagationOrphan
	}
	if conditions := options.Preconditions; conditions != nil {
		if conditions.UID != nil {
			if request.IfUID = string(*conditions.UID); request.IfUID == "" {
				return request, c.conflict(errors.New("the uid of the precondition is empty"))
			}
		}
		if version := conditions.ResourceVersion; version != nil {
			if request.IfRevision, err = parseVersion(*version); err != nil || request.IfRevision == 0 {
				return request, c.conflict(errModified)
			}
		}
	}
	return request, nil
}

func (c *call) delete() error {
	request, err := c.readDelete()
	if err != nil {
		return err
	}
	result, err := c.store.remove(&request)
	if err != nil {
		return err
	}
	if leader := c.cluster.Leader(); c.resource.Kind == api.KindNamespace && !c.dryRun && leader != nil {
		inside, _ := leader.Events().List(c.name)
		for _, event := range inside {
			_ = leader.Events().Delete(event) // one that has just changed ages out
		}
	}
	if !result.Removed {
		return c.writeRecord(http.StatusOK, result.Record)
	}
	return c.writeSuccess(&metav1.StatusDetails{Name: c.name, Group: c.resource.Group, Kind: c.resource.Plural, UID: result.Record.Object().GetUID()})
}

func (c *call) writeSuccess(details *metav1.StatusDetails) error {
	return writeJSON(c.w, http.StatusOK, metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Details: details})
}

// deleteCollection deletes each selected object on its own, and answers with them as they were.
func (c *call) deleteCollection() error {
	request, err := c.readDelete()
	if err != nil {
		return err
	}
	s, err := c.selection()
	if err != nil {
		return err
	}
	now, err := c.present()
	if err != nil {
		return err
	}
	var records []fsm.Record
	for record, err := range s.records(now, position{}) {
		if err != nil {
			return err
		}
		if records = append(records, record); int64(len(records)) == s.Limit {
			break
		}
	}
	if err := c.deleteEach(records, request); err != nil {
		return err
	}
	out := c.beginList()
	for _, record := range records {
		out.add(c.item(c.show(record)))
	}
	return out.end(metav1.ListMeta{ResourceVersion: strconv.FormatUint(now.Revision(), 10)})
}

func (c *call) deleteEach(records []fsm.Record, template fsm.Delete) error {
	var group errgroup.Group
	group.SetLimit(parallelDeletes)
	var someMayBeGone atomic.Bool
	for _, record := range records {
		group.Go(func() error {
			request := template
			if request.Name = record.Header().Name; request.IfUID == "" {
				request.IfUID = string(record.Object().GetUID()) // a newer object with its name was not selected
			}
			_, err := c.store.remove(&request)
			if err == nil || errors.Is(err, fsm.ErrOutcomeUnknown) {
				someMayBeGone.Store(!c.dryRun)
			} else if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil && someMayBeGone.Load() {
		// These two promise that nothing was changed.
		if code := statusOf(err).Code; code == http.StatusServiceUnavailable || code == http.StatusInsufficientStorage {
			return fmt.Errorf("%w: the leader changed or the disks filled, and some may have been deleted", fsm.ErrOutcomeUnknown)
		}
	}
	return err
}
