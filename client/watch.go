package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"berth.dev/berth/api"
)

// maxSilence ends a connection that has missed several of the server's bookmarks.
const maxSilence = 20 * time.Second

// EventType says what a watch saw.
type EventType string

// The types of event.
const (
	Added    EventType = "ADDED"
	Modified EventType = "MODIFIED"
	Deleted  EventType = "DELETED"
	// Synced has no object. It says that the events so far add up to the present state.
	Synced EventType = "SYNCED"
)

// Event is one change seen by a watch. Its object must not be changed.
type Event[O any] struct {
	Type   EventType
	Object O
}

// Watch yields each change to the objects that options select. It starts with an Added event
// for each that exists, then Synced. It resumes by itself after a lost connection or leader;
// if it has fallen too far behind, it yields the difference from the present state, then Synced.
//
// With a ResourceVersion it starts after that version, and ends with an Expired error if it falls behind.
//
// The last item is an error: ctx's, a refusal, or that the cluster was unavailable at the start.
func (c *Client) Watch[T Resource](ctx context.Context, namespace string, options ListOptions) iter.Seq2[Event[*T], error] {
	return c.watch(ctx, kindFor[T](), namespace, "", options, func(data []byte) (*T, metav1.Object, error) {
		obj := new(T)
		return obj, any(obj).(metav1.Object), json.Unmarshal(data, obj)
	})
}

// WatchObjects is Watch for a kind that is known only at run time.
func (c *Client) WatchObjects(ctx context.Context, kind api.Kind, namespace string, options ListOptions) iter.Seq2[Event[api.Object], error] {
	return c.watch(ctx, kind, namespace, "", options, func(data []byte) (api.Object, metav1.Object, error) {
		obj, err := decodeObject(kind, data)
		return obj, obj, err
	})
}

// WatchTable is Watch with each object as a table of one row. See ListTable.
func (c *Client) WatchTable(ctx context.Context, kind api.Kind, namespace string, options ListOptions) iter.Seq2[Event[*metav1.Table], error] {
	return c.watch(ctx, kind, namespace, tableAccept, options, func(data []byte) (*metav1.Table, metav1.Object, error) {
		table, row := new(metav1.Table), new(metav1.PartialObjectMetadata)
		err := json.Unmarshal(data, table)
		if err == nil && len(table.Rows) > 0 {
			err = json.Unmarshal(table.Rows[0].Object.Raw, row)
		}
		row.ResourceVersion = table.ResourceVersion
		return table, row, err
	})
}

func (c *Client) watch[O any](
	ctx context.Context, kind api.Kind, namespace, accept string, options ListOptions, decode func([]byte) (O, metav1.Object, error),
) iter.Seq2[Event[O], error] {
	return func(yield func(Event[O], error) bool) {
		path, err := collectionPath(kind, namespace)
		if err == nil {
			w := &watcher[O]{client: c, path: path, accept: accept, options: options, decode: decode, yield: yield}
			err = w.run(ctx)
		}
		if !errors.Is(err, errStopped) {
			yield(Event[O]{}, err)
		}
	}
}

var (
	errStopped     = errors.New("the caller stopped the watch")
	errInterrupted = errors.New("the watch was interrupted")
)

type sighting[O any] struct {
	object O
	meta   metav1.Object
}

type watcher[O any] struct {
	client       *Client
	path, accept string
	// options.ResourceVersion is where to resume, and is empty until the initial events have ended.
	options ListOptions
	decode  func([]byte) (O, metav1.Object, error)
	yield   func(Event[O], error) bool

	connected bool
	// known is what the caller has been told exists. It is nil if the caller gave a version.
	known map[string]sighting[O]
	// unseen has the known keys that the initial events have not yet had.
	unseen map[string]sighting[O]
}

func (w *watcher[O]) run(ctx context.Context) error {
	if version := w.options.ResourceVersion; version == "" || version == "0" {
		w.options.ResourceVersion, w.known = "", map[string]sighting[O]{}
	}
	for {
		err := w.follow(ctx)
		switch {
		case errors.Is(err, errStopped):
			return err
		case apierrors.IsResourceExpired(err) && w.known != nil:
			w.options.ResourceVersion = ""
		case !w.connected && !w.options.patient:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errInterrupted), errors.Is(err, ErrUnavailable):
		default:
			return err
		}
		if !sleep(ctx, firstBackoff) {
			return ctx.Err()
		}
	}
}

// follow reads one connection to its end.
func (w *watcher[O]) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	query := w.options.query()
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	if w.options.ResourceVersion == "" {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
		w.unseen = maps.Clone(w.known)
	}
	answer, err := w.client.send(ctx, &request{method: http.MethodGet, path: w.path, query: query, accept: w.accept, stream: true})
	if err != nil {
		return err
	}
	defer answer.stream.Body.Close()
	w.connected = true

	via := w.client.link.Load()
	silence := time.AfterFunc(maxSilence, func() {
		w.client.moveOn(via)
		cancel()
	})
	for lines := json.NewDecoder(answer.stream.Body); ; silence.Reset(maxSilence) {
		var line metav1.WatchEvent
		err := lines.Decode(&line)
		silence.Stop()
		if err != nil {
			return errInterrupted
		}
		w.client.refreshServers(ctx)
		if err := w.handle(watch.EventType(line.Type), line.Object.Raw); err != nil {
			return err
		}
	}
}

func (w *watcher[O]) handle(eventType watch.EventType, data []byte) error {
	if eventType == watch.Error {
		failure := new(apierrors.StatusError)
		if json.Unmarshal(data, &failure.ErrStatus) != nil || !refused(failure) {
			return errInterrupted
		}
		return failure
	}
	object, meta, err := w.decode(data)
	if err != nil {
		return fmt.Errorf("decode an event of %s: %w", w.path, err)
	}
	seen := sighting[O]{object, meta}
	initial := w.options.ResourceVersion == ""
	if initial && eventType != watch.Bookmark {
		return w.reconcile(seen)
	}
	w.options.ResourceVersion = meta.GetResourceVersion()
	switch {
	case initial:
		return w.endInitialEvents()
	case eventType == watch.Bookmark:
		return nil
	}
	return w.emit(EventType(eventType), seen)
}

// reconcile turns an initial event into the change from what the caller knows.
func (w *watcher[O]) reconcile(seen sighting[O]) error {
	key := keyOf(seen.meta)
	delete(w.unseen, key)
	switch old, known := w.known[key]; {
	case !known:
	case old.meta.GetUID() != seen.meta.GetUID():
		if err := w.emit(Deleted, old); err != nil {
			return err
		}
	case old.meta.GetResourceVersion() == seen.meta.GetResourceVersion():
		return nil
	default:
		return w.emit(Modified, seen)
	}
	return w.emit(Added, seen)
}

func (w *watcher[O]) endInitialEvents() error {
	for _, key := range slices.Sorted(maps.Keys(w.unseen)) {
		if err := w.emit(Deleted, w.unseen[key]); err != nil {
			return err
		}
	}
	w.unseen = nil
	return w.emit(Synced, sighting[O]{})
}

func (w *watcher[O]) emit(eventType EventType, seen sighting[O]) error {
	switch {
	case w.known == nil, eventType == Synced:
	case eventType == Deleted:
		delete(w.known, keyOf(seen.meta))
	default:
		w.known[keyOf(seen.meta)] = seen
	}
	if !w.yield(Event[O]{eventType, seen.object}, nil) {
		return errStopped
	}
	return nil
}

func keyOf(meta metav1.Object) string { return api.Key(meta.GetNamespace(), meta.GetName()) }
