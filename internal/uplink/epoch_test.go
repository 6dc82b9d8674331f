package uplink

import (
	"errors"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

func TestANodeTellsANewEpochWhatItRunsAndThenRefusesTheOld(t *testing.T) {
	c := startCluster(t, 1)
	config := c.config()
	config.DataDir = t.TempDir()
	n := startNode(t, config)
	s := c.session()
	for _, want := range []int{0, 1, 0} {
		if len(s.first.Running) != want {
			t.Fatalf("it tells of %d tasks, want %d", len(s.first.Running), want)
		}
		s.assign(transport.Assignments{Revision: api.EpochStart(c.epoch.Load()), Full: true})
		receive(t, "the assignments", n.assigned)
		c.epoch.Store(100)
		s.Close()
		s = c.session()
	}
	n.stop()

	c.epoch.Store(99)
	link := must(Open(config))
	defer link.Close()
	if _, err := link.client.OpenSession(t.Context(), c.addresses[0], ""); !errors.Is(err, transport.ErrWrongEpoch) || final(err) {
		t.Errorf("a server of an earlier epoch gives %v", err)
	}
}

func TestANodeThatARestoreForgotKeepsItsTasksWhenItCannotEnrol(t *testing.T) {
	c := startCluster(t, 1)
	config := c.config()
	config.DataDir = t.TempDir()
	n := startNode(t, config)
	c.session().assign(transport.Assignments{Revision: 3, Full: true}, 1)
	n.wantAssigned("3 full w1")
	n.stop()

	c.change(func() { clear(c.nodes) })
	c.epoch.Store(100)
	config.Token = c.token(time.Now().Add(-time.Hour))
	n = startNode(t, config)
	if err := receive(t, "Run", n.result); err == nil || !strings.Contains(err.Error(), "token has expired") || len(n.assigned) > 0 {
		t.Errorf("Run ends with %v, after %d sets of assignments", err, len(n.assigned))
	}
}
