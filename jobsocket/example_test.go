package jobsocket_test

import (
	"context"
	"errors"
	"log"

	"berth.dev/berth/jobsocket"
)

// worker stands for the program's own work.
type worker struct{ state []byte }

func (w *worker) restore(checkpoint []byte) { w.state = checkpoint }
func (w *worker) start()                    {}
func (w *worker) stop() (checkpoint []byte) { return w.state }

// This is all that a program needs for the strategies Handover and Cutover.
func Example() {
	ctx := context.Background()
	socket, err := jobsocket.Open()
	if err != nil {
		log.Fatal(err)
	}
	if err := socket.SetReady(ctx, true); err != nil {
		log.Fatal(err)
	}
	var w worker
	var word jobsocket.Word
	for {
		if word, err = socket.Next(ctx, word); err != nil {
			log.Fatal(err)
		}
		switch {
		case word == jobsocket.Release:
			checkpoint, err := socket.Checkpoint(ctx)
			if err != nil && !errors.Is(err, jobsocket.ErrNotFound) {
				log.Fatal(err)
			}
			w.restore(checkpoint)
			w.start()
		case word == jobsocket.Resume:
			w.start()
		case word.IsQuiesce():
			// A refusal means that the quiesce was called off.
			if err := socket.PutFinal(ctx, word, w.stop()); err != nil && !errors.Is(err, jobsocket.ErrRefused) {
				log.Fatal(err)
			}
		}
	}
}
