package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"berth.dev/berth/jobsocket"
)

const maxBatchBytes = 1 << 20

// stage takes messages over HTTP into its state, while berth lets it.
type stage[State any] struct {
	// take is false if there is no room for the message.
	take func(state *State, message int) bool

	mu    sync.Mutex
	open  bool
	state State
}

// whileOpen is the only way to the state, so nothing changes it between a quiesce and a resume.
func (s *stage[State]) whileOpen(use func(*State)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open {
		use(&s.state)
	}
	return s.open
}

// ServeHTTP takes a POST of messages, and answers a GET with the state.
func (s *stage[State]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var messages []int
	if r.Method == http.MethodPost {
		if err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxBatchBytes), &messages); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	var answer []byte
	room := true
	open := s.whileOpen(func(state *State) {
		for _, message := range messages {
			room = room && s.take(state, message)
		}
		if r.Method == http.MethodGet {
			answer, _ = json.Marshal(state) // numbers always encode
		}
	})
	if !open || !room {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = w.Write(answer) // the sender tries again
}

func (s *stage[State]) run(ctx context.Context, socket *jobsocket.Client) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(os.Getenv("BERTH_ADDRESS"), os.Getenv("PORT_HTTP")))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/"+os.Getenv("BERTH_WORKLOAD"), s)
	go func() { log.Fatal((&http.Server{Handler: mux, ReadTimeout: time.Minute}).Serve(listener)) }()
	// A version that cannot read the state never becomes ready, and so is never released.
	if err := s.restore(ctx, socket); err != nil {
		return err
	}
	if err := socket.SetReady(ctx, true); err != nil {
		return err
	}
	var word jobsocket.Word
	for err == nil {
		if word, err = socket.Next(ctx, word); err == nil {
			log.Println("heard", word)
			err = s.obey(ctx, socket, word)
		}
	}
	return err
}

func (s *stage[State]) obey(ctx context.Context, socket *jobsocket.Client, word jobsocket.Word) error {
	if word == jobsocket.Release { // on a drain, the old task has worked on since this one started
		if err := s.restore(ctx, socket); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.open = !word.IsQuiesce()
	checkpoint, err := json.Marshal(s.state)
	s.mu.Unlock()
	if !word.IsQuiesce() {
		log.Println("open")
	} else if err == nil {
		err = socket.PutFinal(ctx, word, checkpoint)
	}
	if errors.Is(err, jobsocket.ErrRefused) { // the quiesce was called off, and the next word says so
		return nil
	}
	return err
}

func (s *stage[State]) restore(ctx context.Context, socket *jobsocket.Client) error {
	checkpoint, err := socket.Checkpoint(ctx)
	if errors.Is(err, jobsocket.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return json.Unmarshal(checkpoint, &s.state)
}
