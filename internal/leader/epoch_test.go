package leader

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/gossip"
	"berth.dev/berth/transport"
)

// succeed moves on to a new leader with a copy of the state, which prepare may change. Its clock is off by skew.
func (r *rig) succeed(skew *time.Duration, prepare func(*fsm.FSM)) {
	var snapshot bytes.Buffer
	state := fsm.New()
	if r.state.View().WriteSnapshot(&snapshot) != nil || state.Restore(&snapshot) != nil {
		r.t.Fatal("cannot copy the state")
	}
	prepare(state)
	config := r.leader.config
	config.State, config.Linearize = state, func(context.Context) error { return nil }
	config.Propose = func(_ context.Context, c *fsm.Command) (fsm.Result, error) {
		c.Time = time.Now().Add(*skew).UnixNano()
		return state.ApplyLocal(c), nil
	}
	r.state, r.leader = state, New(config)
	go r.leader.Run(r.t.Context()) //nolint:errcheck // the tests see a leader that has failed
	synctest.Wait()
}

func (r *rig) restore() { r.succeed(new(time.Duration), func(f *fsm.FSM) { f.BeginEpoch(time.Now()) }) }

// talker is a node that keeps all that it hears.
type talker struct {
	*testNode
	heard    chan *transport.LeaderMessage
	sequence uint64
}

func (n *testNode) talk(running ...transport.Running) *talker {
	near, far := net.Pipe()
	session, leader := transport.NewChannel[transport.LeaderMessage, transport.NodeMessage](near), n.leader
	talking := &talker{testNode: n, heard: make(chan *transport.LeaderMessage, 1000)}
	n.session = session
	go leader.ServeSession(n.peer, transport.NewChannel[transport.NodeMessage, transport.LeaderMessage](far)) //nolint:errcheck // shows in what is heard
	go func() {
		for message, err := session.Recv(); err == nil; message, err = session.Recv() {
			talking.heard <- message
		}
	}()
	talking.renew(0, running...)
	return talking
}

// renew also sends facts, signed by a clock that is off by skew.
func (n *talker) renew(skew time.Duration, running ...transport.Running) {
	n.sequence++
	facts := &api.Facts{Address: "192.0.2.1", Labels: map[string]string{"name": n.peer.Name}, Inventory: api.Inventory{CPU: "4"}}
	envelope, err := gossip.SignFacts(n.key, uint64(time.Now().UnixNano())+n.sequence, time.Now().Add(skew), facts)
	if err != nil {
		n.t.Fatal(err)
	}
	n.send(&transport.NodeMessage{Facts: envelope, Renewal: &transport.Renewal{Sequence: n.sequence}, Running: running})
}

func (n *talker) messages() (all []*transport.LeaderMessage) {
	for synctest.Wait(); len(n.heard) > 0; {
		all = append(all, <-n.heard)
	}
	return all
}

func (r *rig) liveTasks() []*fsm.Task {
	return slices.DeleteFunc(slices.Collect(r.state.View().Tasks()), func(t *fsm.Task) bool { return !t.Live() })
}

func account(id uint64, workload, spec string) transport.Running {
	return transport.Running{ID: id, Namespace: "default", Workload: workload, Spec: []byte(`{"command":["x"]` + spec + "}")}
}

func TestATaskThatARestoreForgotKeepsItsRoomAndGainsNothing(t *testing.T) {
	withLeader(t, func(r *rig) {
		node := r.enrol("n1", api.TrustPinned)
		node.talk()
		r.create(&api.Secret{Namespace: "default", Name: "db", Data: map[string][]byte{"password": []byte("hunter2")}})
		r.create(sleeper("web"))
		known, lost := r.liveTasks()[0].ID, r.state.View().Revision()+1
		r.restore()
		big := sleeper("big")
		big.Spec.Resources.CPU = "2"
		r.create(big)

		badPort := account(lost+4, "web", "")
		badPort.Binding = &api.Binding{Ports: map[string]int32{"http": -1}}
		n := node.talk(account(known, "web", ""), account(lost, "web", `,"resources":{"cpu":"3"},"secrets":["db"]`),
			account(lost+1, "web", `,"exclusive":true`), account(lost+2, "Not A Name", ""), account(lost+3, "web", `,"resources":{"cpu":"-9"}`), badPort,
			account(lost-1, "given-up", ""), account(r.state.View().Revision()+1, "of-this-epoch", ""))
		full := n.messages()[0].Assignments
		if len(full.Tasks) != 2 || !full.Tasks[0].Inherited || full.Tasks[0].Unknown || !full.Tasks[1].Unknown || full.Templates[1].Secrets != nil {
			t.Fatalf("the node is assigned %+v", full)
		}

		ready := api.TaskState{Generation: 1, Attempt: 1, Phase: api.PhaseRunning, Ready: true, Available: true}
		n.send(&transport.NodeMessage{Reports: []transport.Report{{Task: lost, State: ready}}, Endpoints: &transport.EndpointsQuery{Task: lost, Workload: "web"}})
		if answer, counts := n.messages()[0].Endpoints, r.state.View().Workload("default/web").Counts; answer.Found || counts.Live != 1 || counts.Ready != 0 {
			t.Errorf("the unknown task is told %+v, and web counts %+v", answer, counts)
		}
		r.succeed(new(time.Duration), func(*fsm.FSM) {})
		n = node.talk()
		if live := r.liveTasks(); len(live) != 2 || live[1].Stop != "" || live[1].Serving() || r.state.View().UnknownTasks() != 1 {
			t.Fatalf("under the next leader the tasks are %+v", live)
		}

		r.do(&fsm.Command{Delete: &fsm.Delete{Kind: api.KindTask, Namespace: "default", Name: api.TaskName("web", 0, lost)}})
		n.send(&transport.NodeMessage{Reports: []transport.Report{{Task: lost, State: api.TaskState{Generation: 2, Attempt: 1, Phase: api.PhaseCanceled, Finished: true}}}})
		if live := r.liveTasks(); len(live) != 2 || live[1].Template.Workload != "big" || r.state.View().UnknownTasks() != 0 {
			t.Errorf("after the deletion the tasks are %+v", live)
		}
	})
}

func TestANodesUnknownTasksAreBounded(t *testing.T) {
	withLeader(t, func(r *rig) {
		node := r.enrol("n1", api.TrustPaired)
		r.restore()
		var running []transport.Running
		for id := range uint64(4097) {
			running = append(running, account(1000+id, "web", ""))
		}
		if node.talk(running...); r.state.View().UnknownTasks() != 4096 {
			t.Errorf("the state has %d", r.state.View().UnknownTasks())
		}
	})
}

func TestNoExclusiveTaskRunsInANewEpochUntilALeaseHasPassed(t *testing.T) {
	for _, known := range []bool{true, false} {
		withLeader(t, func(r *rig) {
			node, single := r.enrol("n1", api.TrustPaired), sleeper("single")
			single.Spec.Exclusive = true
			if r.succeed(new(time.Duration), func(*fsm.FSM) {}); known {
				node.talk()
				r.create(single)
			}
			if r.restore(); !known {
				r.create(single)
			}
			began, n := time.Now(), node.talk()
			for ; time.Since(began) < 2*transport.LeaseDuration; n.renew(0) {
				for _, m := range n.messages() {
					if m.Lease == nil {
						continue
					}
					if time.Since(began) <= transport.LeaseDuration || m.Lease.Tasks[0] < api.EpochStart(r.state.View().Epoch()) {
						t.Errorf("after %v it grants %+v", time.Since(began), m.Lease)
					}
					return
				}
				time.Sleep(time.Second)
			}
			t.Error("it never grants a lease")
		})
	}
}

func TestAnEpochIsAboveTheStoredOneWhateverTheClockSays(t *testing.T) {
	state, now := fsm.New(), time.Unix(1_800_000_000, 0)
	for i, at := range []time.Time{now, now, time.Unix(0, 0)} {
		if state.BeginEpoch(at); state.View().Epoch() != uint64(now.Unix())+uint64(i) || state.View().Revision() >= 1<<53 {
			t.Errorf("restore %d gives epoch %d and revision %d", i, state.View().Epoch(), state.View().Revision())
		}
	}
}

func TestANodeNeitherSpeaksForAnotherNorReadsWhatIsItsNeighbours(t *testing.T) {
	withLeader(t, func(r *rig) {
		owner, other := r.enrol("n1", api.TrustPaired).talk(), r.enrol("n2", api.TrustDiscovered).talk()
		r.create(sleeper("web"))
		task := r.liveTasks()[0]
		owner.send(&transport.NodeMessage{Checkpoint: &transport.CheckpointCall{Task: task.ID, Put: true, Data: []byte("private")}})
		before := r.state.View().Revision()
		other.send(&transport.NodeMessage{
			Reports:    []transport.Report{{Task: task.ID, State: api.TaskState{Generation: 1, Attempt: 1, Phase: api.PhaseSucceeded, Finished: true}}},
			Endpoints:  &transport.EndpointsQuery{Task: task.ID, Workload: "web"},
			Checkpoint: &transport.CheckpointCall{Task: task.ID},
		})
		r.do(&fsm.Command{Enrol: &fsm.Enrol{Name: "n2", NodeID: other.peer.ID, PublicKey: other.peer.PublicKey, Trust: api.TrustPinned}})
		answers := 0
		for _, m := range other.messages() {
			if m.Endpoints != nil || m.Checkpoint != nil {
				answers++
			}
			if m.Assignments != nil && len(m.Assignments.Templates) > 0 || m.Endpoints != nil && m.Endpoints.Found || m.Checkpoint != nil && m.Checkpoint.Refusal == "" {
				t.Errorf("the other node is told %+v", m)
			}
		}
		if view := r.state.View(); answers != 2 || view.Revision() != before || view.Node("n2").Spec.Trust != api.TrustDiscovered {
			t.Errorf("with %d answers, the revision went from %d to %d", answers, before, view.Revision())
		}
		if impostor := (transport.Peer{Name: "n1", ID: other.peer.ID, PublicKey: other.peer.PublicKey}); r.leader.Admit(impostor) == nil {
			t.Error("a node is admitted under another's name")
		}
	})
}

// The leader's timers are monotonic, so a jump reaches it only in what is stamped and signed.
func TestClocksThatJumpByHoursExpireAndRestartNothing(t *testing.T) {
	withLeader(t, func(r *rig) {
		node, skew := r.enrol("n1", api.TrustPaired), new(time.Duration)
		r.succeed(skew, func(*fsm.FSM) {})
		n := node.talk()
		r.create(sleeper("web"))
		first := r.liveTasks()[0]
		for i, jump := range []time.Duration{5 * time.Hour, -9 * time.Hour, 0} {
			*skew = jump
			n.renew(-jump)
			r.create(sleeper(fmt.Sprint("x", i)))
			time.Sleep(transport.RenewEvery)
			r.wantLiveness("n1", api.Alive)
			if live := r.liveTasks(); len(live) != 2+i || live[0] != first {
				t.Fatalf("after a jump of %v the tasks are %+v", jump, live)
			}
		}
	})
}

func TestANodeThatFlapsSoonGetsNoNewWork(t *testing.T) {
	withLeader(t, func(r *rig) {
		node := r.enrol("n1", api.TrustPaired)
		r.failed.Store(node.peer.ID, true)
		r.create(sleeper("web"))
		started := map[uint64]bool{}
		for i := range 20 {
			node.talk()
			for _, task := range r.liveTasks() {
				started[task.ID] = true
			}
			node.session.Close()
			r.leader.GossipChanged(node.peer.ID)
			time.Sleep(twoMissed + time.Second)
			r.wantLiveness("n1", api.Dead)
			r.create(sleeper(fmt.Sprint("x", i)))
		}
		if len(started) != flapDeaths {
			t.Errorf("%d tasks were started on it, want %d", len(started), flapDeaths)
		}
	})
}
