package apiserver

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// store is where a call's kind is kept: the replicated state, or the leader's ring of events.
type store interface {
	snapshot() snapshot
	// changes returns what followed a revision, and a channel that closes when there is more.
	changes(after uint64) ([]fsm.Change, <-chan struct{}, error)
	// put creates obj if old is nil. Otherwise it conflicts if a client has
	// changed old since, or if exact is set, if anything has.
	put(obj api.Object, old fsm.Record, exact bool) (fsm.Result, error)
	remove(request *fsm.Delete) (fsm.Result, error)
}

// snapshot is a store at one moment. A *fsm.View is one.
type snapshot interface {
	Revision() uint64
	Get(kind api.Kind, namespace, name string) fsm.Record
	List(kind api.Kind, namespace, after string) iter.Seq[fsm.Record]
}

var errModified = errors.New("the object has been modified; read it again and apply your change to that")

func (c *call) conflict(cause error) error {
	return apierrors.NewConflict(c.resource.GroupResource(), c.name, cause)
}

func (c *call) notFound() error { return apierrors.NewNotFound(c.resource.GroupResource(), c.name) }

func (c *call) requireNamespace(view *fsm.View) error {
	if view.Get(api.KindNamespace, "", c.namespace) == nil {
		return apierrors.NewNotFound(api.KindNamespace.Resource().GroupResource(), c.namespace)
	}
	return nil
}

func expired(revision uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("resource version %d is no longer available; list again", revision))
}

// checkReadable is for what the fsm does not decode as it stores it. One object that cannot be read fails every list.
func checkReadable[T any](value *T) error {
	if data, err := json.Marshal(value, unordered); err != nil || json.Unmarshal(data, new(T)) != nil {
		return apierrors.NewBadRequest("the object has a value that could not be read back, such as a time after the year 9999")
	}
	return nil
}

type replicated struct{ *call }

func (s replicated) snapshot() snapshot { return s.cluster.State().View() }

func (s replicated) changes(after uint64) ([]fsm.Change, <-chan struct{}, error) {
	batch, err := s.cluster.State().Changes(after)
	if err != nil {
		return nil, nil, expired(after)
	}
	return batch.Changes, batch.Next, nil
}

func (s replicated) put(obj api.Object, old fsm.Record, exact bool) (fsm.Result, error) {
	if err := s.cluster.State().View().CheckCaps(obj); err != nil {
		return fsm.Result{}, err
	}
	put := fsm.NewPut(obj)
	if secret, ok := obj.(*api.Secret); ok {
		if err := checkReadable(&secret.ObjectMeta); err != nil {
			return fsm.Result{}, err
		}
		plain, err := json.Marshal(secret, encoding)
		if err != nil {
			return fsm.Result{}, s.malformed(err)
		}
		put.Body = s.secrets.Seal(plain, fsm.SecretContext(secret.Namespace, secret.Name))
	}
	if put.Create = old == nil; !put.Create {
		if put.IfEdited = old.Header().Edited; exact {
			put.IfRevision = old.Header().Revision
		}
	}
	return s.propose(&fsm.Command{Put: put})
}

func (s replicated) remove(request *fsm.Delete) (fsm.Result, error) {
	return s.propose(&fsm.Command{Delete: request})
}

// whole is a record that holds its object: an Event, or a Secret that has been opened.
type whole struct {
	header fsm.Header
	object api.Object
}

func (w whole) Kind() api.Kind     { return api.Kind(w.object.GetObjectKind().GroupVersionKind().Kind) }
func (w whole) Header() fsm.Header { return w.header }
func (w whole) Object() api.Object { return shallowCopy(w.object) }

func shallowCopy(obj api.Object) api.Object {
	duplicate := reflect.New(reflect.TypeOf(obj).Elem())
	duplicate.Elem().Set(reflect.ValueOf(obj).Elem())
	return duplicate.Interface().(api.Object)
}

// reveal opens a Secret, and returns any other record as it is.
func (s *Server) reveal(record fsm.Record) (fsm.Record, error) {
	sealed, ok := record.(*fsm.Secret)
	if !ok {
		return record, nil
	}
	secret, err := sealed.Open(s.secrets)
	if err != nil {
		return nil, err
	}
	header := sealed.Header()
	header.Labels = secret.Labels
	return whole{header, secret}, nil
}
