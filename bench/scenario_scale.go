package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// scale fills a very large cluster, and then times what an operator would do on it.
func scale(ctx context.Context, b *bench, r result) (err error) {
	c, isBerth := b.cluster.(*berth)
	if !isBerth {
		return errors.ErrUnsupported
	}
	p := &prober{bench: b}
	if err := b.populate(ctx, r); err != nil {
		return err
	}
	if r["empty_submit_ms"], err = p.medianSubmit(ctx); err != nil {
		return err
	}

	record, start := meter(ctx, c, r), time.Now()
	if err := parallel(b.workloads, b.clients, func(i int) error { return b.submit(ctx, i) }); err != nil {
		return err
	}
	p.expected += b.workloads * b.replicas
	end, err := b.received.wait(ctx, p.expected)
	if err != nil {
		return err
	}
	r["received_s"] = seconds(end.Sub(start))
	if err := errors.Join(c.awaitReady(ctx), record()); err != nil {
		return err
	}
	r["ready_s"] = seconds(time.Since(start))
	if r["full_submit_ms"], err = p.medianSubmit(ctx); err != nil {
		return err
	}
	if r["snapshot_write_ms"], err = writeDuringSnapshot(ctx, c); err != nil {
		return err
	}
	firstPeak := c.procs.peakRSS() // of the leader that is about to be killed
	err = p.loseLeader(ctx, c, r)
	r["peak_rss_mib"] = max(firstPeak, c.procs.peakRSS())
	return err
}

// writeDuringSnapshot fills the log until the leader takes a snapshot, and gives the slowest of the small
// writes that are then made, every 10 ms, until no server has written a snapshot for a second.
func writeDuringSnapshot(ctx context.Context, c *berth) (float64, error) {
	underWay := func(server string) bool {
		unfinished, _ := filepath.Glob(c.file(server + "/raft/snapshots/*.tmp")) // the pattern is sound
		return len(unfinished) > 0
	}
	api := c.api.with("Content-Type", "application/apply-patch+yaml")
	write := func(name, text string) error {
		secret := object{"apiVersion": "v1", "kind": "Secret", "metadata": object{"name": name}, "data": object{"text": []byte(text)}}
		return api.do(ctx, "PATCH", "https://"+c.addresses[c.leader]+"/api/v1/namespaces/default/secrets/"+name+managed, secret, nil)
	}
	for !underWay(berthName(c.leader)) {
		if err := write("filler", strings.Repeat(rand.Text(), 8<<10)); err != nil {
			return 0, err
		}
	}
	var slowest time.Duration
	for seen := time.Now(); time.Since(seen) < time.Second; {
		start := time.Now()
		err := write("probe", rand.Text())
		slowest = max(slowest, time.Since(start))
		if err = errors.Join(err, sleep(ctx, 10*time.Millisecond)); err != nil {
			return 0, err
		}
		if underWay("*") {
			seen = time.Now()
		}
	}
	return millis(slowest), nil
}

// prober submits lone instances, and knows how many the nodes should have received.
type prober struct {
	*bench
	expected, probes int
}

func (p *prober) submitOne(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	p.probes++
	if err := p.cluster.Submit(ctx, Workload{Name: fmt.Sprint("probe-", p.probes), Replicas: 1}); err != nil {
		return 0, err
	}
	p.expected++
	end, err := p.received.wait(ctx, p.expected)
	return end.Sub(start), err
}

func (p *prober) medianSubmit(ctx context.Context) (float64, error) {
	var sample []float64
	for range 51 {
		took, err := p.submitOne(ctx)
		if err = errors.Join(err, sleep(ctx, 50*time.Millisecond)); err != nil {
			return 0, err
		}
		sample = append(sample, millis(took))
	}
	return median(sample), nil
}

// loseLeader kills the leader, times the next placement and the return of every node, and starts that server again.
func (p *prober) loseLeader(ctx context.Context, c *berth, r result) error {
	lost, err := c.findLeader(ctx)
	if err != nil {
		return err
	}
	start, sessions := time.Now(), c.sessions.Load()
	c.procs.signal(berthName(lost), syscall.SIGKILL)
	err = retry(ctx, func(ctx context.Context) (err error) {
		if c.leader, err = c.findLeader(ctx); err == nil && c.leader == lost {
			return errors.New("there is no new leader")
		}
		return err
	})
	if err != nil {
		return err
	}
	if _, err := p.submitOne(ctx); err != nil {
		return err
	}
	r["new_leader_s"] = seconds(time.Since(start))
	err = retry(ctx, func(context.Context) error {
		if back := c.sessions.Load() - sessions; back < int64(c.nodes) {
			return fmt.Errorf("%d of %d nodes have a new session", back, c.nodes)
		}
		return nil
	})
	if err = errors.Join(err, c.awaitNodes(ctx)); err != nil {
		return err
	}
	r["nodes_back_s"] = seconds(time.Since(start))

	start = time.Now()
	if err := errors.Join(c.startServer(lost), c.awaitHealthy(ctx)); err != nil {
		return err
	}
	r["restart_s"], r["replaced"] = seconds(time.Since(start)), float64(p.received.count()-p.expected)
	return nil
}
