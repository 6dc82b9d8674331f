package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// gossipNodeCommand makes this program one simulated node: NAME TOKEN-FILE JOIN.
const gossipNodeCommand = "gossip-node"

// berthNode is a simulated node on the agent's own link. It runs nothing: a task is ready
// as soon as it is received, and gone as soon as it is told to stop.
type berthNode struct {
	link      *uplink.Link
	received  func(string)
	connected func()
}

// runNode always returns an error, which is ctx's if that ended.
func runNode(ctx context.Context, config uplink.Config, n *berthNode) (err error) {
	if n.link, err = uplink.Open(config); err != nil {
		return err
	}
	defer n.link.Close()
	n.link.SetFacts(api.Facts{Address: "127.0.0.1", Inventory: api.Inventory{
		CPU: api.Quantity(fmt.Sprint(nodeCores)), Memory: api.Quantity(fmt.Sprint(nodeMemoryMiB, "Mi")),
	}})
	return cmp.Or(n.link.Run(ctx, n), ctx.Err())
}

// runGossipNode prints a line for each task that it receives, until it is killed.
func runGossipNode(name, tokenFile, join string) error {
	token, err := transport.ReadToken(tokenFile)
	if err != nil {
		return err
	}
	config := uplink.Config{Name: name, Token: token, Bind: loopback(0), Join: []string{join}}
	return runNode(context.Background(), config, &berthNode{received: func(id string) { fmt.Println(id) }, connected: func() {}})
}

func (n *berthNode) Assign(a *transport.Assignments) {
	n.connected()
	for i := range a.Tasks {
		task := &a.Tasks[i]
		if task.Stop == "" {
			n.received(strconv.FormatUint(task.ID, 10))
		}
		n.link.Report(task.ID, simulatedState(task))
	}
}

func simulatedState(task *transport.Assignment) api.TaskState {
	if task.Stop != "" {
		return api.TaskState{Generation: task.Generation, Attempt: 1, Phase: api.PhaseCanceled, Finished: true, Outcome: &api.Outcome{}}
	}
	return api.TaskState{
		Generation: task.Generation, Attempt: 1, Phase: api.PhaseRunning, PID: 2, Ready: true, Available: true,
		Quiesced: task.Intake == api.IntakeQuiesce,
	}
}

func (n *berthNode) Prepare(context.Context, *transport.Prepare) error { return nil }

func (n *berthNode) Running() []transport.Running { return nil }

func (n *berthNode) Leased([]uint64, uptime.Instant) {}

func (n *berthNode) WriteLogs(context.Context, uint64, api.LogOptions, io.Writer) error { return nil }

func (n *berthNode) Vitals() (load *float64, freeMemory *int64) {
	return new(0.1), new(int64(nodeMemoryMiB << 20))
}
