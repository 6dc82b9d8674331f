package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// change is one version of one object.
type change struct {
	revision    uint64
	name, value string
}

// stretch is what a watch showed after a revision, through any number of lost connections, until it was told that it had fallen behind.
type stretch struct {
	via     string
	after   uint64
	changes []change
}

func (s *stretch) last() uint64 {
	if len(s.changes) == 0 {
		return s.after
	}
	return s.changes[len(s.changes)-1].revision
}

// watches follows the Secrets of the default namespace through each server, and through a client that fails over.
type watches struct {
	mu        sync.Mutex
	stretches []*stretch
	// current is the latest stretch of each watcher.
	current map[string]*stretch
}

func startWatches(c *cluster, w *crew) *watches {
	all := &watches{current: map[string]*stretch{}}
	clients := map[string]*client.Client{"any server": harness.Connect(c.t, c.Kubeconfig)}
	for _, server := range c.Servers {
		clients[server.Name] = server.Client()
	}
	for name, via := range clients {
		w.repeat(requestPause, func(ctx context.Context) { all.follow(ctx, name, via) })
	}
	return all
}

func (w *watches) follow(ctx context.Context, name string, via *client.Client) {
	list, err := via.List[api.Secret](ctx, api.DefaultNamespace, client.ListOptions{Limit: 1})
	if err != nil {
		return
	}
	s := &stretch{via: name, after: revisionOf(list.ResourceVersion)}
	w.mu.Lock()
	w.stretches, w.current[name] = append(w.stretches, s), s
	w.mu.Unlock()
	for ; ctx.Err() == nil; sleep(ctx, requestPause) {
		for event, err := range via.Watch[api.Secret](ctx, api.DefaultNamespace, client.ListOptions{ResourceVersion: fmt.Sprint(s.last())}) {
			if apierrors.IsResourceExpired(err) {
				return
			} else if err == nil {
				w.mu.Lock()
				s.changes = append(s.changes, changeOf(event.Object))
				w.mu.Unlock()
			}
		}
	}
}

// reached is nil once every watcher has come this far.
func (w *watches) reached(revision uint64) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.current {
		if s.last() < revision {
			err = errors.Join(err, fmt.Errorf("the watch through %s is at %d, before %d", s.via, s.last(), revision))
		}
	}
	return err
}

// checkWatches requires each stretch to be exactly the changes in its range that anyone knows of, in order.
func checkWatches(stretches []*stretch, known []change) (err error) {
	known = slices.Clone(known)
	for _, s := range stretches {
		known = append(known, s.changes...)
	}
	byRevision := map[uint64]change{}
	var revisions []uint64
	for _, c := range known {
		if other, ok := byRevision[c.revision]; !ok {
			byRevision[c.revision], revisions = c, append(revisions, c.revision)
		} else if other != c {
			return fmt.Errorf("one revision is both %+v and %+v", other, c)
		}
	}
	slices.Sort(revisions)
	for _, s := range stretches {
		next, _ := slices.BinarySearch(revisions, s.after+1)
		for i, c := range s.changes {
			if next+i == len(revisions) || c.revision < revisions[next+i] {
				err = errors.Join(err, fmt.Errorf("the watch through %s went back, to %+v", s.via, c))
				break
			} else if c.revision > revisions[next+i] {
				err = errors.Join(err, fmt.Errorf("the watch through %s has a gap: it passed over %+v", s.via, byRevision[revisions[next+i]]))
				break
			}
		}
	}
	return err
}

func TestTheWatchCheckerTellsRightFromWrong(t *testing.T) {
	a, b, c := change{2, "r", "a"}, change{5, "r", "b"}, change{6, "r", "c"}
	for name, test := range map[string]struct {
		stretch stretch
		sound   bool
	}{
		"all":                   {stretch{after: 1, changes: []change{a, b, c}}, true},
		"a late start":          {stretch{after: 2, changes: []change{b}}, true},
		"a gap":                 {stretch{after: 1, changes: []change{a, c}}, false},
		"a gap at the start":    {stretch{after: 1, changes: []change{b, c}}, false},
		"a repeat":              {stretch{after: 1, changes: []change{a, b, c, c}}, false},
		"a change of order":     {stretch{after: 1, changes: []change{a, c, b}}, false},
		"a different change":    {stretch{after: 1, changes: []change{a, {5, "r", "x"}}}, false},
		"a change before start": {stretch{after: 2, changes: []change{a, b}}, false},
	} {
		if err := checkWatches([]*stretch{&test.stretch}, []change{a, b, c}); (err == nil) != test.sound {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
