package web

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const (
	// minRest is the least time between two loads of a feed. A slow load is followed by a longer rest.
	minRest    = 250 * time.Millisecond
	restFactor = 4
	// refreshEvery catches what changes with no watch event: load, lag and ages.
	refreshEvery = 3 * time.Second
	loadTimeout  = 10 * time.Second
)

// A feed loads one part of a page.
type feed func(context.Context, *client.Client, scope) (snapshot, error)

// snapshot is a feed's data, which holds until one of the sources changes.
type snapshot struct {
	data    any
	sources []source
}

// source is the objects to watch, from the version in its options.
type source struct {
	kind      api.Kind
	namespace string
	options   client.ListOptions
}

func watching(kind api.Kind, namespace string, options client.ListOptions, version string) source {
	options.ResourceVersion, options.Limit = version, 0
	return source{kind, namespace, options}
}

// message is one line of the answer to /api/live.
type message struct {
	Feed  string   `json:"feed"`
	Data  any      `json:"data"`
	Error *problem `json:"error,omitempty"`
}

// live streams the feeds that a page asks for: each at once, and again whenever it differs.
func (d *Dashboard) live(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	wanted := map[string]feed{}
	for _, name := range query["feed"] {
		if wanted[name] = feeds[name]; wanted[name] == nil {
			return &problem{http.StatusBadRequest, "there is no feed " + name}
		}
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out, within := &flusher{w: w}, scopeOf(query)
	var running sync.WaitGroup
	for name, load := range wanted {
		running.Go(func() { d.follow(r.Context(), out, name, load, within) })
	}
	running.Wait()
	return nil
}

// follow loads a feed again after each change. However many changes a burst has, it reads only the first.
func (d *Dashboard) follow(ctx context.Context, out io.Writer, name string, load feed, within scope) {
	for sent := []byte(nil); ctx.Err() == nil; {
		began := time.Now()
		loading, cancel := context.WithTimeout(ctx, loadTimeout)
		latest, err := load(loading, d.client, within)
		cancel()
		next, rest := message{Feed: name, Data: latest.data}, max(minRest, restFactor*time.Since(began))
		if err != nil {
			next, rest = message{Feed: name, Error: problemOf(err)}, minRest
		}
		line, err := json.Marshal(next)
		if err == nil && !bytes.Equal(line, sent) {
			sent = line
			_, err = out.Write(append(line, '\n'))
		}
		if err != nil {
			return
		}
		rested := time.After(rest)
		d.awaitChange(ctx, latest.sources)
		select {
		case <-rested:
		case <-ctx.Done():
		}
	}
}

func (d *Dashboard) awaitChange(ctx context.Context, sources []source) {
	ctx, changed := context.WithTimeout(ctx, refreshEvery)
	defer changed()
	for _, s := range sources {
		go func() {
			for _, err := range d.client.WatchObjects(ctx, s.kind, s.namespace, s.options) {
				if err == nil || apierrors.IsResourceExpired(err) {
					changed()
					return
				}
			}
		}()
	}
	<-ctx.Done()
}

// flusher sends each write whole, and at once.
type flusher struct {
	mu sync.Mutex
	w  http.ResponseWriter
}

func (f *flusher) Write(data []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, err := f.w.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
