package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"text/tabwriter"
)

// bench is what a scenario works with.
type bench struct {
	options
	dir       string
	cluster   Cluster
	received  *tracker
	profiling sync.WaitGroup
}

// side is one scheduler's part in a scenario.
type side struct {
	Name string `json:"name"`
	// Median has the median of each of the scenario's figures, unless a run failed.
	Median map[string]float64 `json:"median,omitempty"`
	Runs   []result           `json:"runs"`
	Error  string             `json:"error,omitempty"`
}

type comparison struct {
	Scenario string `json:"scenario"`
	// Ratio says how many times better berth's median is on Figure, and Ratios on each figure.
	Figure string             `json:"figure"`
	Ratio  float64            `json:"ratio,omitempty"`
	Ratios map[string]float64 `json:"ratios,omitempty"`

	Nodes     int   `json:"nodes"`
	Workloads int   `json:"workloads"`
	Replicas  int   `json:"replicas"`
	Berth     *side `json:"berth"`
	Peer      *side `json:"peer,omitempty"`

	figures []string
}

// compare runs the sides in turn, so that a change in the machine's load falls on all of them.
func (s scenario) compare(ctx context.Context, o options) (comparisons []comparison, failures error) {
	o.scenario = s.name
	o.nodes, o.workloads, o.replicas = cmp.Or(o.nodes, s.nodes), cmp.Or(o.workloads, s.workloads), cmp.Or(o.replicas, s.replicas)
	sides := []*side{{Name: "berth"}}
	for _, peer := range s.peers {
		sides = append(sides, &side{Name: peer})
	}
	for run := range o.runs {
		for _, side := range sides {
			if side.Error != "" {
				continue
			}
			r, err := s.runOnce(ctx, o, side.Name)
			if side.Runs = append(side.Runs, r); err != nil {
				side.Error, failures = err.Error(), errors.Join(failures, fmt.Errorf("%s on %s: %w", s.name, side.Name, err))
				continue
			}
			log.Printf("%s, %s, run %d of %d: %s %v", s.name, side.Name, run+1, o.runs, s.figures[0], r[s.figures[0]])
		}
	}
	return s.summarise(o, sides[0], sides[1:]), failures
}

// runOnce runs the scenario on a fresh cluster.
func (s scenario) runOnce(ctx context.Context, o options, driver string) (result, error) {
	r := result{}
	if err := ctx.Err(); err != nil {
		return r, err
	}
	dir, err := os.MkdirTemp("", "bench-"+driver+"-")
	if err != nil {
		return r, err
	}
	if o.keep {
		r["dir"] = dir
		log.Printf("%s keeps its files in %s", driver, dir)
	} else {
		defer os.RemoveAll(dir)
	}
	if err := os.Chmod(dir, 0o711); err != nil { // real tasks run as other users
		return r, err
	}
	debug.FreeOSMemory() // so that no run collects the garbage of the one before
	b := &bench{options: o, dir: dir, cluster: drivers[driver](dir, o), received: newTracker(o.workloads * o.replicas)}
	defer b.cluster.Stop()
	ctx, cancel := context.WithTimeout(ctx, o.timeout+o.duration)
	defer cancel()
	defer b.profiling.Wait()

	b.cluster.Observe(b.received.add)
	if prepare := preparations[s.name]; prepare != nil {
		if err := prepare(ctx, b); err != nil {
			return r, err
		}
	}
	if err := b.cluster.Start(ctx); err != nil {
		return r, fmt.Errorf("start: %w", err)
	}
	b.startProfile(ctx)
	return r, s.run(ctx, b, r)
}

func (s scenario) summarise(o options, berth *side, peers []*side) (comparisons []comparison) {
	berth.takeMedians(s.figures)
	alone := comparison{
		Scenario: s.name, Figure: s.figures[0], figures: s.figures,
		Nodes: o.nodes, Workloads: o.workloads, Replicas: o.replicas, Berth: berth,
	}
	if len(peers) == 0 {
		return []comparison{alone}
	}
	for _, peer := range peers {
		peer.takeMedians(s.figures)
		c := alone
		c.Peer, c.Ratios = peer, map[string]float64{}
		for _, figure := range s.figures {
			if ours, theirs := berth.Median[figure], peer.Median[figure]; ours > 0 && theirs > 0 {
				c.Ratios[figure] = timesBetter(figure, ours, theirs)
			}
		}
		c.Ratio = c.Ratios[c.Figure]
		comparisons = append(comparisons, c)
	}
	return comparisons
}

func (s *side) takeMedians(figures []string) {
	if s.Error != "" {
		return
	}
	s.Median = map[string]float64{}
	for _, figure := range figures {
		var sample []float64
		for _, r := range s.Runs {
			sample = append(sample, r[figure].(float64))
		}
		s.Median[figure] = median(sample)
	}
}

// timesBetter takes more as better for a rate, and less for anything else.
func timesBetter(figure string, ours, theirs float64) float64 {
	if strings.HasSuffix(figure, "_per_s") {
		return round(ours / theirs)
	}
	return round(theirs / ours)
}

func printTable(w io.Writer, comparisons []comparison) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	cell := func(values map[string]float64, figure string) string {
		if value, ok := values[figure]; ok {
			return fmt.Sprint(value)
		}
		return "-"
	}
	fmt.Fprintln(table, "SCENARIO\tFIGURE\tBERTH\tPEER\tPEER'S\tRATIO")
	for _, c := range comparisons {
		peer := cmp.Or(c.Peer, &side{Name: "-"})
		for _, figure := range c.figures {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
				c.Scenario, figure, cell(c.Berth.Median, figure), peer.Name, cell(peer.Median, figure), cell(c.Ratios, figure))
		}
	}
	return table.Flush()
}
