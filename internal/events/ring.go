// Package events owns the leader's record of what happened lately. Events are not
// replicated: they have versions of their own, and end with the leader's term.
package events

import (
	"cmp"
	"container/list"
	"errors"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"uuid"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

const (
	// Capacity is how many events are kept. The one that was seen longest ago goes first.
	Capacity = 4096
	// window is how many changes a watcher may be behind. A full ring makes two for each event.
	window = 2 * Capacity
	// maxMessage bounds a recorded message, in bytes.
	maxMessage = 2048
	// maxSubject leaves room in an event's name for the suffix.
	maxSubject = 200
)

// ErrExpired means that the changes after a version are no longer, or never were, in this ring.
var ErrExpired = errors.New("the version is outside the window of events")

var resource = api.KindEvent.Resource()

// Change is one step in the ring's history. Old is nil for a new event, and New for a removed one.
type Change struct {
	Version  uint64
	Old, New *api.Event
}

// Ring holds the latest events. It is safe for concurrent use. The events
// that it takes and returns are shared, and must not be changed.
type Ring struct {
	mu      sync.Mutex
	byKey   map[string]*list.Element
	byAge   list.List // of *api.Event, oldest first
	changes [window]Change
	first   uint64 // the version before the first change
	version uint64
	next    chan struct{} // nil while nobody waits
}

// New returns an empty ring. Its versions start from the clock, so that one from an earlier leader expires.
func New() *Ring {
	start := uint64(time.Now().UnixMicro())
	return &Ring{byKey: map[string]*list.Element{}, first: start, version: start}
}

// Record notes that something happened to an object. A repeat raises the count of the earlier event.
// Events about cluster-wide objects go to the default namespace.
func (r *Ring) Record(now time.Time, about corev1.ObjectReference, eventType, reason, message string) {
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "")
	}
	hash := fnv.New64a()
	hash.Write([]byte(strings.Join([]string{about.Kind, about.Name, string(about.UID), eventType, reason, message}, "\x00")))
	subject := strings.TrimRight(about.Name[:min(len(about.Name), maxSubject)], ".-")
	at := metav1.NewTime(now)
	event := &api.Event{
		Namespace:      cmp.Or(about.Namespace, api.DefaultNamespace),
		Name:           subject + "." + strconv.FormatUint(hash.Sum64(), 16),
		InvolvedObject: about,
		Type:           eventType,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: "berth"},
		FirstTimestamp: at,
		LastTimestamp:  at,
		Count:          1,
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.find(event.Namespace, event.Name); old != nil {
		event.FirstTimestamp, event.Count = old.FirstTimestamp, old.Count+1
	}
	r.store(now, event)
}

// Put stores a client's event, and fills in its metadata. The stored event must
// be `replaces`, which is nil for a new one.
func (r *Ring) Put(now time.Time, event, replaces *api.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch old := r.find(event.Namespace, event.Name); {
	case old == replaces:
		r.store(now, event)
		return nil
	case replaces == nil:
		return apierrors.NewAlreadyExists(resource.GroupResource(), event.Name)
	default:
		return changed(event)
	}
}

// Delete removes an event that Get or List returned, unless it has changed since.
func (r *Ring) Delete(event *api.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.find(event.Namespace, event.Name) != event {
		return changed(event)
	}
	r.remove(event)
	return nil
}

func changed(event *api.Event) error {
	return apierrors.NewConflict(resource.GroupResource(), event.Name, errors.New("the event has changed; read it again"))
}

// Get returns an event, or nil.
func (r *Ring) Get(namespace, name string) *api.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.find(namespace, name)
}

// List returns the events of a namespace, or of all for "", oldest first, and the ring's version.
func (r *Ring) List(namespace string) (events []*api.Event, version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for element := r.byAge.Front(); element != nil; element = element.Next() {
		if event := element.Value.(*api.Event); namespace == "" || event.Namespace == namespace {
			events = append(events, event)
		}
	}
	return events, r.version
}

// Changes returns what followed a version, and a channel that closes at the next change.
func (r *Ring) Changes(after uint64) (changes []Change, next <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if after < r.first || after > r.version || r.version-after > window {
		return nil, nil, ErrExpired
	}
	changes = slices.Grow(changes, int(r.version-after))
	for version := after + 1; version <= r.version; version++ {
		changes = append(changes, r.changes[version%window])
	}
	if r.next == nil {
		r.next = make(chan struct{})
	}
	return changes, r.next, nil
}

func (r *Ring) find(namespace, name string) *api.Event {
	if element := r.byKey[api.Key(namespace, name)]; element != nil {
		return element.Value.(*api.Event)
	}
	return nil
}

func (r *Ring) store(now time.Time, event *api.Event) {
	key := api.Key(event.Namespace, event.Name)
	var old *api.Event
	if element := r.byKey[key]; element != nil {
		old = r.byAge.Remove(element).(*api.Event)
		event.UID, event.CreationTimestamp = old.UID, old.CreationTimestamp
	} else {
		event.UID, event.CreationTimestamp = types.UID(uuid.New().String()), metav1.NewTime(now)
	}
	event.TypeMeta = resource.TypeMeta()
	event.ResourceVersion = strconv.FormatUint(r.version+1, 10)
	r.byKey[key] = r.byAge.PushBack(event)
	r.publish(old, event)
	if r.byAge.Len() > Capacity {
		r.remove(r.byAge.Front().Value.(*api.Event))
	}
}

func (r *Ring) remove(event *api.Event) {
	key := api.Key(event.Namespace, event.Name)
	r.byAge.Remove(r.byKey[key])
	delete(r.byKey, key)
	r.publish(event, nil)
}

func (r *Ring) publish(before, after *api.Event) {
	r.version++
	r.changes[r.version%window] = Change{Version: r.version, Old: before, New: after}
	if r.next != nil {
		close(r.next)
		r.next = nil
	}
}
