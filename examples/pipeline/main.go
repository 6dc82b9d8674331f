// Pipeline is two stateful stages that count numbered messages, and a source for them. The stages keep their state in
// memory, and pass it on through Cutover commits and drains, so that each message counts exactly once.
//
//	pipeline source | relay | counter
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"berth.dev/berth/jobsocket"
)

func main() {
	log.SetFlags(log.LstdFlags | log.Lmicroseconds | log.LUTC)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	roles := map[string]func(context.Context, *jobsocket.Client) error{"source": source, "relay": relay, "counter": counter}
	if len(args) != 1 || roles[args[0]] == nil {
		return errors.New("usage: pipeline source | relay | counter")
	}
	socket, err := jobsocket.Open()
	if err != nil {
		return err
	}
	return roles[args[0]](ctx, socket)
}

// source sends 1, 2, 3 and so on until it is told to stop, and says how far it got.
func source(ctx context.Context, socket *jobsocket.Client) error {
	out := &outlet{socket: socket, workload: "relay"}
	sent := 0
	for ctx.Err() == nil {
		// It sees each message through, or it could not say whether that one was taken.
		out.deliver(context.WithoutCancel(ctx), []int{sent + 1})
		sent++
		pause(ctx)
	}
	fmt.Println("sent", sent)
	return nil
}

// queue is the relay's state: the messages that it has taken and the counter has not.
type queue struct {
	Last    int   `json:"last"`
	Waiting []int `json:"waiting"`
}

// maxWaiting keeps the queue within a checkpoint.
const maxWaiting = 2000

func relay(ctx context.Context, socket *jobsocket.Client) error {
	s := &stage[queue]{take: func(q *queue, message int) bool {
		if len(q.Waiting) >= maxWaiting {
			return false
		}
		if message > q.Last { // a sender repeats a message whose answer it missed
			q.Last, q.Waiting = message, append(q.Waiting, message)
		}
		return true
	}}
	go func() {
		out := &outlet{socket: socket, workload: "counter"}
		for ; ctx.Err() == nil; pause(ctx) {
			var batch []int
			if s.whileOpen(func(q *queue) { batch = q.Waiting }); len(batch) > 0 && out.deliver(ctx, batch) {
				// If a quiesce came first, the batch stays in the queue, and is sent again.
				s.whileOpen(func(q *queue) { q.Waiting = q.Waiting[len(batch):] })
			}
		}
	}()
	return s.run(ctx, socket)
}

// totals is the counter's state. If each message has counted once, Count equals Last.
type totals struct {
	Last  int `json:"last"`
	Count int `json:"count"`
	Sum   int `json:"sum"`
}

func counter(ctx context.Context, socket *jobsocket.Client) error {
	s := &stage[totals]{take: func(t *totals, message int) bool {
		if message > t.Last {
			t.Last, t.Count, t.Sum = message, t.Count+1, t.Sum+message
		}
		return true
	}}
	return s.run(ctx, socket)
}
