package apiserver

import (
	"math"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"berth.dev/berth/fsm"
)

const (
	// checkEvery is how often a quiet stream checks that its user and its leader still stand.
	checkEvery = time.Second
	// checksPerBookmark spaces the bookmarks, which also tell a client that the server is alive.
	checksPerBookmark = 5
)

// watcher streams the changes to a selection. It reads the store's window at its own pace, so it holds nothing up.
type watcher struct {
	*call
	selected *selection
	out      *stream
	// revision is the last that has been looked at.
	revision uint64
}

func (c *call) watch() error {
	leader, err := c.leader()
	if err != nil {
		return err
	}
	s, err := c.selection()
	if err != nil {
		return err
	}
	w := &watcher{call: c, selected: s}
	if w.revision, err = parseVersion(s.ResourceVersion); err != nil {
		return err
	}
	initial := w.revision == 0
	if s.SendInitialEvents != nil {
		initial = *s.SendInitialEvents
	}
	start, fromNow := c.store.snapshot(), initial || w.revision == 0
	// A version that a follower gave out can be ahead of the leader's state for a moment.
	if fromNow || w.revision > start.Revision() {
		if err := c.linearize(); err != nil {
			return err
		}
		start = c.store.snapshot()
	}
	if fromNow {
		w.revision = max(w.revision, start.Revision())
	}

	w.out = newStream(c.w)
	switch {
	case w.revision > start.Revision():
		err = expired(w.revision) // it is from another cluster, or from before a restore
	case initial:
		err = w.sendInitial(start)
	}
	if err == nil {
		err = w.follow(leader)
	}
	if err != nil {
		w.send(watch.Error, statusOf(err))
	}
	w.out.flush()
	return nil
}

func (w *watcher) sendInitial(start snapshot) error {
	for record, err := range w.selected.records(start, position{}) {
		if err != nil || w.out.err != nil {
			return err
		}
		w.send(watch.Added, w.single(w.show(record)))
	}
	if w.selected.SendInitialEvents != nil {
		w.bookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	}
	return nil
}

// follow returns nil when the watch has run its course, and the client should resume it.
func (w *watcher) follow(leader Leader) error {
	var timeout <-chan time.Time
	if seconds := w.selected.TimeoutSeconds; seconds != nil && *seconds > 0 {
		timeout = time.After(time.Duration(min(*seconds, math.MaxInt32)) * time.Second)
	}
	checks := time.NewTicker(checkEvery)
	defer checks.Stop()
	w.out.flush()
	for checked := 0; w.out.err == nil; {
		next, err := w.catchUp()
		if err != nil {
			return err
		}
		select {
		case <-next:
		case <-checks.C:
			if w.cluster.Leader() != leader {
				return nil
			}
			w.out.extend()
			if checked++; checked%checksPerBookmark == 0 {
				w.bookmark(nil)
			}
		case <-timeout:
			w.bookmark(nil)
			return nil
		case <-w.r.Context().Done():
			return nil
		}
	}
	return nil
}

// catchUp sends the changes since the last call.
func (w *watcher) catchUp() (next <-chan struct{}, err error) {
	changes, next, err := w.store.changes(w.revision)
	if err != nil {
		return nil, err
	}
	// This follows the read, so that no change made after a revocation is sent.
	if err := w.checkStanding(); err != nil {
		return nil, err
	}
	sent := len(w.out.buffer) > 0
	for _, change := range changes {
		if change.Kind == w.resource.Kind && w.out.err == nil {
			selected, err := w.sendChange(change)
			if err != nil {
				return nil, err
			}
			sent = sent || selected
		}
		w.revision = change.Revision
	}
	if sent {
		w.out.flush()
	}
	return next, nil
}

// sendChange shows an object that enters the selection as added, and one that leaves it as deleted.
func (w *watcher) sendChange(change fsm.Change) (selected bool, err error) {
	before, err := w.selected.pick(change.Old)
	if err != nil {
		return false, err
	}
	after, err := w.selected.pick(change.New)
	switch {
	case err != nil || before == nil && after == nil:
		return false, err
	case after == nil:
		last := w.show(before)
		last.SetResourceVersion(strconv.FormatUint(change.Revision, 10))
		w.send(watch.Deleted, w.single(last))
		return true, nil
	}
	data, err := w.encodeChanged(after, change.Revision)
	if err != nil {
		return false, err
	}
	if before == nil {
		w.begin(watch.Added)
	} else {
		w.begin(watch.Modified)
	}
	_, _ = w.out.Write(data) // the stream keeps its error
	w.out.text("}\n")
	return true, nil
}

func (w *watcher) bookmark(annotations map[string]string) {
	if !w.selected.AllowWatchBookmarks {
		return
	}
	version := strconv.FormatUint(w.revision, 10)
	mark := metav1.PartialObjectMetadata{TypeMeta: w.resource.TypeMeta(), ResourceVersion: version, Annotations: annotations}
	if w.form == asTable {
		w.send(watch.Bookmark, w.table(version))
	} else {
		w.send(watch.Bookmark, w.single(&mark))
	}
}

func (w *watcher) begin(eventType watch.EventType) {
	w.out.text(`{"type":"`)
	w.out.text(string(eventType))
	w.out.text(`","object":`)
}

func (w *watcher) send(eventType watch.EventType, object any) {
	w.begin(eventType)
	w.out.value(object)
	w.out.text("}\n")
}
