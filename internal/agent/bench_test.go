package agent

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth.dev/berth/api"
)

// residentKiB is the memory of processes, from one field of their status.
func residentKiB(b *testing.B, field string, pids ...int) (total float64) {
	for _, pid := range pids {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(b, err)
		_, rest, _ := strings.Cut(string(status), field+":")
		size, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		must(b, err)
		total += size
	}
	return total
}

func bareLoop(b *testing.B, count int) time.Duration {
	sleep, err := exec.LookPath("sleep")
	must(b, err)
	began := time.Now()
	for range count {
		pid, err := syscall.ForkExec(sleep, []string{"sleep", "1000"}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
		must(b, err)
		defer func() {
			must(b, syscall.Kill(pid, syscall.SIGKILL))
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		}()
	}
	return time.Since(began)
}

// BenchmarkStart times 1,000 tasks from their assignment to the last report, against a bare fork-and-exec loop.
func BenchmarkStart(b *testing.B) {
	const count = 1000
	jobs := make([]job, count)
	for i := range jobs {
		jobs[i] = job{id: uint64(i + 1), Index: int32(i), spec: forever + "update: {minReady: 0s}"}
	}
	var bare, ours time.Duration
	var memory float64
	for b.Loop() {
		bare += bareLoop(b, count)
		n := newNode(b)
		n.config.EndTasksOnExit = true
		n.start()
		pids := []int{os.Getpid(), n.keeperPID()}
		debug.FreeOSMemory()
		memory -= residentKiB(b, "RssAnon", pids...)
		began := time.Now()
		n.assign(jobs...)
		eventually(b, "every task", func() bool {
			n.link.mu.Lock()
			defer n.link.mu.Unlock()
			return n.link.running == count
		})
		ours += time.Since(began)
		memory += residentKiB(b, "RssAnon", pids...)
		n.stop()
	}
	b.ReportMetric(float64(ours.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(ours)/float64(bare), "x-bare")
	b.ReportMetric(memory/count/float64(b.N), "KiB/task")
}

// BenchmarkIdle watches an agent process and its keeper, with one task and no cluster, for 20 seconds.
func BenchmarkIdle(b *testing.B) {
	n := newNode(b)
	agent, task := n.startChildAgent("tethered")
	must(b, syscall.Kill(task[0], syscall.SIGSTOP))
	defer syscall.Kill(task[0], syscall.SIGCONT) //nolint:errcheck // the keeper kills it otherwise
	pids := []int{agent.Process.Pid, n.keeperPID()}
	ticks := func() (total int) { // of 10 ms
		for _, pid := range pids {
			for _, field := range stat(pid)[11:13] {
				used, _ := strconv.Atoi(field)
				total += used
			}
		}
		return total
	}
	before := ticks()
	for b.Loop() {
		time.Sleep(20 * time.Second)
	}
	b.ReportMetric(float64(ticks()-before)/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(residentKiB(b, "VmRSS", pids...)/1024, "MiB")
}

// BenchmarkLogs times a task's output on its way through the keeper and the disk to a follower.
func BenchmarkLogs(b *testing.B) {
	const size = 500 << 20
	n := newNode(b)
	n.start()
	b.SetBytes(size)
	var followed int
	for id := uint64(1); b.Loop(); id++ {
		n.assign(job{id: id, spec: shell(fmt.Sprint("yes a line of about the usual length for a log | head -c ", size), batch)})
		must(b, n.WriteLogs(context.Background(), id, api.LogOptions{Follow: true}, writerFunc(func(p []byte) (int, error) {
			followed += len(p)
			return len(p), nil
		})))
	}
	b.ReportMetric(100*float64(followed)/float64(size*b.N), "%followed")
}
