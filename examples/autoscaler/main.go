// Autoscaler keeps a workload's replicas in step with a queue, whose length a URL gives as a plain number.
//
//	berth user create autoscaler --role operator -n default > autoscaler.kubeconfig
//	go run ./examples/autoscaler -kubeconfig autoscaler.kubeconfig -workload worker -queue http://127.0.0.1:9000/length
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

const interval = 5 * time.Second

type scaler struct {
	cluster           *client.Client
	web               *http.Client
	workload, queue   string
	perTask, min, max int
	// calm is how long the queue must stay short before tasks are stopped.
	calm time.Duration
	// needed is when every replica was last needed.
	needed time.Time
}

func main() {
	s := scaler{web: &http.Client{Timeout: interval}}
	kubeconfig := flag.String("kubeconfig", os.Getenv("BERTH_CONFIG"), "an operator's kubeconfig")
	flag.StringVar(&s.workload, "workload", "", "the workload to scale, in the kubeconfig's namespace")
	flag.StringVar(&s.queue, "queue", "", "a `URL` that answers with the queue's length")
	flag.IntVar(&s.perTask, "per-task", 10, "how many items one task takes")
	flag.IntVar(&s.min, "min", 1, "the fewest replicas")
	flag.IntVar(&s.max, "max", 10, "the most replicas")
	flag.DurationVar(&s.calm, "calm", time.Minute, "how long the queue must stay short before tasks are stopped")
	if flag.Parse(); s.workload == "" || s.queue == "" || s.perTask < 1 || s.min < 0 || s.max < s.min || s.max > api.MaxReplicas {
		log.Fatalf("give -workload and -queue, a -per-task above 0, and 0 <= -min <= -max <= %d", api.MaxReplicas)
	}
	var err error
	if s.cluster, err = client.New(*kubeconfig); err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s.run(ctx)
}

// run outlasts every error: the replicas stay as they are until the next look.
func (s *scaler) run(ctx context.Context) {
	s.needed = time.Now()
	for ticks := time.Tick(interval); ; {
		if err := s.adjust(ctx); err != nil && ctx.Err() == nil {
			s.needed = time.Now()
			log.Print(err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (s *scaler) adjust(ctx context.Context) error {
	length, err := s.queueLength(ctx)
	if err != nil {
		return fmt.Errorf("read the queue's length: %w", err)
	}
	workload, err := s.cluster.Get[api.Workload](ctx, "", s.workload)
	if err != nil {
		return err
	}
	has, wants := workload.Spec.ReplicaCount(), int32(min(max((length+s.perTask-1)/s.perTask, s.min), s.max))
	if wants >= has {
		s.needed = time.Now()
	}
	if wants == has || wants < has && time.Since(s.needed) < s.calm {
		return nil
	}
	log.Printf("the queue has %d: scaling %s from %d to %d", length, s.workload, has, wants)
	s.needed = time.Now()
	return s.cluster.Scale(ctx, "", s.workload, wants, client.FieldManager("autoscaler"))
}

func (s *scaler) queueLength(ctx context.Context) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.queue, nil)
	if err != nil {
		return 0, err
	}
	response, err := s.web.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s answers %s", s.queue, response.Status)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, 64))
	if err != nil {
		return 0, err
	}
	length, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 30)
	return int(length), err
}
