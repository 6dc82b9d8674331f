package test

import (
	"encoding/json/v2"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/test/harness"
)

// buildPipeline builds the example where tasks can run it.
func buildPipeline(t testing.TB, c *harness.Cluster) string {
	program := filepath.Join(c.Dir, "pipeline")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../examples/pipeline").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	harness.Must(t, os.Chmod(program, 0o755))
	return program
}

// linesOf is the whole lines of a file that tasks append to.
func linesOf(path string) []string {
	data, _ := os.ReadFile(path)
	lines := strings.Split(string(data), "\n")
	return lines[:len(lines)-1]
}

type pipelineTotals struct {
	Last  int `json:"last"`
	Count int `json:"count"`
	Sum   int `json:"sum"`
}

// awaitCounted waits until the counter has had this message.
func awaitCounted(t *testing.T, c *harness.Cluster, message int) (totals pipelineTotals) {
	t.Helper()
	harness.Await(t, fmt.Sprint("message ", message), func() error {
		endpoints, err := c.Client.Endpoints(t.Context(), "", "counter")
		if err != nil || len(endpoints) != 1 {
			return fmt.Errorf("the endpoints are %v: %w", endpoints, err)
		}
		response, err := http.Get("http://" + net.JoinHostPort(endpoints[0].Host, fmt.Sprint(endpoints[0].Port)) + "/counter")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err := json.UnmarshalRead(response.Body, &totals); err != nil || totals.Last >= message {
			return err
		}
		return fmt.Errorf("the totals are %+v", totals)
	})
	return totals
}

func TestThePipelineCountsEachMessageOnce(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, 3)
	program := buildPipeline(t, c)
	manifest := strings.ReplaceAll(readExample(t, "pipeline/pipeline.yaml"), "[pipeline,", "["+program+",")
	c.Commit(harness.Workload("source", "command: ["+program+", source]", "update: {minReady: 0s}", "restart: {policy: Never}"))
	source := c.Processes("source")[0]
	c.Run("cordon", source.Node()) // so that no drain moves it
	logs := c.Spawn("", "logs", "-f", "source")
	c.Commit(manifest)
	flow := func() { awaitCounted(t, c, awaitCounted(t, c, 1).Last+20) }
	flow()

	old := slices.Concat(c.Processes("relay"), c.Processes("counter"))
	c.Commit(strings.ReplaceAll(manifest, `VERSION: "1"`, `VERSION: "2"`))
	flow()
	for i, stage := range []string{"relay", "counter"} {
		now := c.AwaitProcesses(stage, 1)[0]
		if now.PID == old[i].PID {
			t.Fatalf("the commit did not replace %s", stage)
		}
		c.Run("drain", now.Node())
		c.AwaitProcesses(stage, 1, now.Node())
		c.Run("uncordon", now.Node())
		flow()
	}

	harness.Must(t, syscall.Kill(source.PID, syscall.SIGTERM))
	sent, err := strconv.Atoi(logs.AwaitOutput(`sent (\d+)\n`)[1])
	harness.Must(t, err)
	if got, want := awaitCounted(t, c, sent), (pipelineTotals{sent, sent, sent * (sent + 1) / 2}); got != want {
		t.Errorf("the totals are %+v, want %+v", got, want)
	}
}

func TestTheManualsScriptKeepsItsCountThroughHandovers(t *testing.T) {
	t.Parallel()
	requirePackage(t, "curl", "/usr/bin/curl")
	manual, err := os.ReadFile("../docs/state.md")
	harness.Must(t, err)
	script := regexp.MustCompile("(?s)```sh\n(#!/bin/sh\n.*?)```").FindSubmatch(manual)[1]
	c := harness.Start(t, 3, 2)
	counts := filepath.Join(c.Dir, "counts")
	version := func(number int, fields ...string) string {
		return harness.Workload("count", append(fields, fmt.Sprintf("files: {count.sh: %q}", script), fmt.Sprintf("env: {VERSION: v%d}", number),
			fmt.Sprintf("command: [sh, -c, 'exec ./count.sh >>%s']", counts), "ready: {socket: true}", "update: {strategy: Handover}")...)
	}
	holder := func() *harness.Member { return c.Member(c.AwaitProcesses("count", 1)[0].Node()) }
	for _, step := range []func(){
		func() { c.Commit(version(1)) },
		func() { c.Commit(version(2)) },
		func() { c.Run("drain", holder().Name) },
		func() { // the handover has to wait for the next agent, and the next leader
			agent := holder()
			agent.Kill()
			c.Apply(version(3))
			c.Leader().Kill()
			agent.Start()
			c.AwaitObject("count", func(w *api.Workload) bool {
				return w.Status.ObservedGeneration == w.Generation && w.Status.Replicas == 1 && w.Status.Updated == 1
			})
		},
		func() { c.Commit(version(4, "exclusive: true")) },
		func() { c.Commit(version(5, "exclusive: true")) },
	} {
		step()
		before := len(linesOf(counts))
		harness.Await(t, "the count to rise", func() error {
			if now := len(linesOf(counts)); now < before+2 {
				return fmt.Errorf("it has %d lines", now)
			}
			return nil
		})
	}
	for i, line := range linesOf(counts) {
		if line != strconv.Itoa(i+1) {
			t.Fatalf("the counts are %v", linesOf(counts))
		}
	}
}

// BenchmarkHandoverPause times handovers between two nodes of three servers, by the processes' own clock.
func BenchmarkHandoverPause(b *testing.B) {
	c := harness.Start(b, 3, 2)
	log := filepath.Join(c.Dir, "log")
	c.Commit(harness.Workload("counter", fmt.Sprintf("command: [sh, -c, 'exec %s counter 2>>%s']", buildPipeline(b, c), log),
		"resources: {ports: [{name: http}]}", "ready: {socket: true}", "update: {strategy: Handover}"))
	var pauses []time.Duration
	for b.Loop() {
		node := c.AwaitProcesses("counter", 1)[0].Node()
		c.Run("drain", node)
		c.Run("uncordon", node)
		harness.Await(b, "the new task to open", func() error {
			lines := linesOf(log)
			last := lines[max(0, len(lines)-3):]
			if len(last) < 3 || !strings.Contains(last[0], "quiesce") || !strings.HasSuffix(last[2], "open") || len(lines) != 3*len(pauses)+5 {
				return fmt.Errorf("the log is %q", lines)
			}
			pauses = append(pauses, loggedAt(b, last[2]).Sub(loggedAt(b, last[0])))
			return nil
		})
	}
	reportTimes(b, pauses)
}

func loggedAt(t testing.TB, line string) time.Time {
	const layout = "2006/01/02 15:04:05.000000"
	at, err := time.Parse(layout, line[:len(layout)])
	harness.Must(t, err)
	return at
}
