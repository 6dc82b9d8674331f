package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uplink"
	"berth.dev/berth/internal/uptime"
	"berth.dev/berth/transport"
)

// gossipNodeCommand makes this program one simulated node: NAME TOKEN-FILE JOIN.
const gossipNodeCommand = "gossip-node"

const (
	// batchPrefix starts the name of a workload whose tasks succeed at once. `berth run` uses it too.
	batchPrefix = "run-"
	// stuckWorkload is one that no node gets ready for, so that its Commit can be aborted.
	stuckWorkload = "stuck"
)

// berthNode is a simulated node on the agent's own link. It runs nothing: a task is ready
// as soon as it is received, and gone as soon as it is told to stop.
type berthNode struct {
	link      *uplink.Link
	facts     api.Facts
	received  func(string)
	connected func()
}

// runNode always returns an error, which is ctx's if that ended.
func runNode(ctx context.Context, config uplink.Config, n *berthNode) (err error) {
	if n.link, err = uplink.Open(config); err != nil {
		return err
	}
	defer n.link.Close()
	n.link.SetFacts(n.facts)
	return cmp.Or(n.link.Run(ctx, n), ctx.Err())
}

// runGossipNode prints a line for each task that it receives, until it is killed.
func runGossipNode(name, tokenFile, join string) error {
	token, err := transport.ReadToken(tokenFile)
	if err != nil {
		return err
	}
	config := uplink.Config{Name: name, Token: token, Bind: loopback(0), Join: []string{join}}
	return runNode(context.Background(), config, &berthNode{facts: plainFacts(), received: func(id string) { fmt.Println(id) }, connected: func() {}})
}

func (n *berthNode) Assign(a *transport.Assignments) {
	if a.Full {
		n.connected()
	}
	for i := range a.Tasks {
		task := &a.Tasks[i]
		if task.Stop == "" {
			n.received(strconv.FormatUint(task.ID, 10))
		}
		n.link.Report(task.ID, simulatedState(task, a.Templates))
	}
}

func simulatedState(task *transport.Assignment, templates []transport.Template) api.TaskState {
	if task.Stop != "" {
		return api.TaskState{Generation: task.Generation, Attempt: 1, Phase: api.PhaseCanceled, Finished: true, Outcome: &api.Outcome{}}
	}
	if strings.HasPrefix(templates[task.Template].Workload, batchPrefix) {
		return api.TaskState{Generation: task.Generation, Attempt: 1, Phase: api.PhaseSucceeded, Finished: true, Outcome: &api.Outcome{ExitCode: new(int32(0))}}
	}
	return api.TaskState{
		Generation: task.Generation, Attempt: 1, Phase: api.PhaseRunning, PID: 2, Ready: true, Available: true,
		Quiesced: task.Intake == api.IntakeQuiesce,
	}
}

func (n *berthNode) Prepare(ctx context.Context, p *transport.Prepare) error {
	if len(p.Templates) > 0 && p.Templates[0].Workload == stuckWorkload {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (n *berthNode) Running() []transport.Running { return nil }

func (n *berthNode) Leased([]uint64, uptime.Instant) {}

func (n *berthNode) WriteLogs(_ context.Context, task uint64, _ api.LogOptions, w io.Writer) error {
	_, err := fmt.Fprintln(w, "the output of task", task)
	return err
}

func (n *berthNode) Vitals() (load *float64, freeMemory *int64, gpus []api.GPUReading) {
	return new(0.1), new(int64(nodeMemoryMiB << 20)), nil
}
