package events

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/api"
)

var (
	noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	web  = corev1.ObjectReference{Kind: "Workload", Namespace: "shop", Name: "web"}
)

func TestRepeatsAreCounted(t *testing.T) {
	r := New()
	r.Record(noon, web, "Warning", "Failed", "exit 1")
	r.Record(noon, corev1.ObjectReference{Kind: "Node", Name: "n1"}, "Normal", "Joined", strings.Repeat("é", maxMessage))
	r.Record(noon.Add(time.Minute), web, "Warning", "Failed", "exit 1")

	all, _ := r.List("")
	if len(all) != 2 || all[0].Namespace != api.DefaultNamespace || len(all[0].Message) > maxMessage {
		t.Fatalf("got %v", all)
	}
	shop, _ := r.List("shop")
	if e := shop[0]; len(shop) != 1 || e.Count != 2 || e.LastTimestamp.Sub(e.FirstTimestamp.Time) != time.Minute {
		t.Fatalf("got %v", shop)
	}
}

// Replaying the changes must give the list, evictions included.
func TestChangesKeepAMirrorInStep(t *testing.T) {
	r := New()
	_, first := r.List("")
	version, mirror := first, map[string]bool{}
	for i := range 3 * Capacity {
		_, next, _ := r.Changes(version)
		r.Record(noon, web, "Normal", "Started", strconv.Itoa(i))
		<-next
		changes, _, err := r.Changes(version)
		if err != nil {
			t.Fatal(err)
		}
		for _, change := range changes {
			if version = change.Version; change.New != nil {
				mirror[change.New.Name] = true
			} else {
				delete(mirror, change.Old.Name)
			}
		}
	}
	list, latest := r.List("")
	if len(list) != Capacity || len(mirror) != Capacity || latest != version || !mirror[list[0].Name] {
		t.Fatalf("the ring has %d events at %d, the mirror %d at %d", len(list), latest, len(mirror), version)
	}
	for _, outside := range []uint64{1, first, latest + 1} {
		if _, _, err := r.Changes(outside); !errors.Is(err, ErrExpired) {
			t.Errorf("Changes(%d): %v", outside, err)
		}
	}
}

func TestClientsWritesAreConditional(t *testing.T) {
	r := New()
	event := func() *api.Event { return &api.Event{Namespace: "shop", Name: "e"} }
	first, second := event(), event()
	if err := errors.Join(r.Put(noon, first, nil), r.Put(noon, second, first)); err != nil || first.UID != second.UID {
		t.Fatal(err, first.UID, second.UID)
	}
	if err := r.Put(noon, event(), nil); !apierrors.IsAlreadyExists(err) {
		t.Error(err)
	}
	if put, removed := r.Put(noon, event(), first), r.Delete(first); !apierrors.IsConflict(put) || !apierrors.IsConflict(removed) {
		t.Error(put, removed)
	}
	if err := r.Delete(second); err != nil || r.Get("shop", "e") != nil {
		t.Error("it is still there", err)
	}
}
