package chaos

import (
	"flag"
	"os"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

var faultsFlag = flag.Int("faults", 0, "how many faults to cause; 0 is one of each kind")

func TestFaultsBreakNoPromise(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	t.Log("seed", c.seed)
	n := newNemesis(c)
	c.StartAll()
	_, err := c.Client.Create(t.Context(), &api.Namespace{Name: ballastNamespace})
	harness.Must(t, err)

	h, load, watchers := new(history), newCrew(t), newCrew(t)
	o, r, w := newOperator(c, h), &registers{cluster: c, history: h}, startWatches(c, watchers)
	o.start(load, faultPause)
	r.start(load, o)
	faults := len(faultKinds)
	if n.long = *faultsFlag > 0; n.long {
		faults = *faultsFlag
	}
	n.run(load, faults)
	load.stop()
	t.Log("faults:", n.counts)

	// The histories are checked even if the cluster never settles.
	defer func() {
		watchers.stop()
		checkHistories(t, h, w, r.changes)
	}()
	r.finish()
	harness.Await(t, "every watch to catch up", func() error {
		last, err := c.Client.Create(t.Context(), &api.Secret{Name: newName()})
		if err == nil {
			harness.Await(t, "the last change to be seen", func() error { return w.reached(changeOf(last).revision) })
		}
		return err
	})
	o.finish()
	o.readCatalog(t.Context(), c.Client)
}

func checkHistories(t *testing.T, h *history, w *watches, known []change) {
	drawings, err := os.MkdirTemp("", "berth-chaos")
	harness.Must(t, err)
	defer os.Remove(drawings) // unless there are some
	if err := checkLinearizable(h.operations, drawings); err != nil {
		t.Error(err)
	}
	if err := checkWatches(w.stretches, known); err != nil {
		t.Error(err)
	}
	events := 0
	for _, s := range w.stretches {
		events += len(s.changes)
	}
	t.Logf("operations: %s", h)
	t.Logf("watches: %d events in %d stretches", events, len(w.stretches))
	if events == 0 {
		t.Error("the watches saw nothing")
	}
}
