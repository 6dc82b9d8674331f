package apiserver

import (
	"fmt"
	"iter"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/events"
)

func eventRecord(event *api.Event) fsm.Record {
	if event == nil {
		return nil
	}
	version, _ := strconv.ParseUint(event.ResourceVersion, 10, 64) // the ring wrote it
	return whole{fsm.Header{Namespace: event.Namespace, Name: event.Name, Revision: version, Labels: event.Labels}, event}
}

// maxEventSize keeps the ring of events small, in bytes.
const maxEventSize = 8 << 10

type eventStore struct {
	*call
	ring *events.Ring
}

func (s eventStore) snapshot() snapshot {
	list, version := s.ring.List(s.namespace)
	return eventSnapshot{list, version}
}

func (s eventStore) changes(after uint64) ([]fsm.Change, <-chan struct{}, error) {
	changes, next, err := s.ring.Changes(after)
	if err != nil {
		return nil, nil, expired(after)
	}
	converted := make([]fsm.Change, len(changes))
	for i, change := range changes {
		converted[i] = fsm.Change{Revision: change.Version, Kind: api.KindEvent, Old: eventRecord(change.Old), New: eventRecord(change.New)}
	}
	return converted, next, nil
}

func (s eventStore) put(obj api.Object, old fsm.Record, _ bool) (result fsm.Result, err error) {
	if err := s.requireNamespace(s.cluster.State().View()); err != nil {
		return result, err
	}
	event := obj.(*api.Event)
	if event.Size() > maxEventSize {
		return result, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("an event may have %d bytes", maxEventSize))
	}
	if err := checkReadable(event); err != nil {
		return result, err
	}
	var replaces *api.Event
	if old != nil {
		replaces = old.(whole).object.(*api.Event)
	}
	if !s.dryRun {
		err = s.ring.Put(time.Now(), event, replaces)
	}
	return fsm.Result{Record: eventRecord(event), Created: old == nil}, err
}

func (s eventStore) remove(request *fsm.Delete) (result fsm.Result, err error) {
	event := s.ring.Get(request.Namespace, request.Name)
	if event == nil {
		return result, s.notFound()
	}
	result = fsm.Result{Record: eventRecord(event), Removed: true}
	switch {
	case request.IfUID != "" && request.IfUID != string(event.UID),
		request.IfRevision != 0 && request.IfRevision != result.Record.Header().Revision:
		err = s.conflict(errModified)
	case !s.dryRun:
		err = s.ring.Delete(event)
	}
	return result, err
}

// eventSnapshot has the events of the call's namespace. They are few enough to need no pages.
type eventSnapshot struct {
	events  []*api.Event
	version uint64
}

func (s eventSnapshot) Revision() uint64 { return s.version }

func (s eventSnapshot) Get(_ api.Kind, _, name string) fsm.Record {
	for _, event := range s.events {
		if event.Name == name {
			return eventRecord(event)
		}
	}
	return nil
}

func (s eventSnapshot) List(api.Kind, string, string) iter.Seq[fsm.Record] {
	return func(yield func(fsm.Record) bool) {
		for _, event := range s.events {
			if !yield(eventRecord(event)) {
				return
			}
		}
	}
}
