package chaos

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

type measure string

const (
	residentMiB measure = "resident MiB"
	heapMiB     measure = "heap MiB"
	diskMiB     measure = "disk MiB"
	files       measure = "files"
	goroutines  measure = "goroutines"
	threads     measure = "threads"
	descriptors measure = "descriptors"
)

// slack is how far a small figure moves with the work that happens to be in flight.
var slack = map[measure]float64{residentMiB: 2, heapMiB: 1, diskMiB: 1, files: 10, goroutines: 5, threads: 2, descriptors: 4}

type gauge struct {
	measure measure
	process string
}

func (g gauge) String() string { return g.process + " " + string(g.measure) }

func (g gauge) compare(other gauge) int {
	return cmp.Or(cmp.Compare(g.measure, other.measure), cmp.Compare(g.process, other.process))
}

// gauges measures every server, agent and keeper.
type gauges struct {
	*cluster
	web *http.Client
}

func newGauges(c *cluster) *gauges {
	credentials, err := client.ReadKubeconfig(c.Kubeconfig)
	harness.Must(c.t, err)
	security, err := credentials.TLS()
	harness.Must(c.t, err)
	return &gauges{c, &http.Client{Transport: &http.Transport{TLSClientConfig: security, ForceAttemptHTTP2: true}, Timeout: harness.Patience}}
}

func (g *gauges) read() map[gauge]float64 {
	readings := map[gauge]float64{}
	for _, m := range g.members() {
		g.readProcess(readings, m.Name, m.PID())
		readDisk(readings, m)
		metrics := g.metrics(m)
		readings[gauge{goroutines, m.Name}] = g.figure(metrics, "go_goroutines ")
		// The collector's goal is twice the live heap, which unlike the heap in use is no sawtooth.
		readings[gauge{heapMiB, m.Name}] = g.figure(metrics, "go_memstats_next_gc_bytes ") / 2 / (1 << 20)
		for _, process := range harness.ProcessesIn(m.DataDir) {
			if slices.Contains(process.Args, "keeper") && process.Parent == m.PID() {
				g.readProcess(readings, m.Name+" keeper", process.PID)
			}
		}
	}
	return readings
}

func (g *gauges) readProcess(readings map[gauge]float64, name string, pid int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Must(g.t, err)
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	harness.Must(g.t, err)
	readings[gauge{residentMiB, name}] = g.figure(status, "RssAnon:") / 1024
	readings[gauge{threads, name}] = g.figure(status, "Threads:")
	readings[gauge{descriptors, name}] = float64(len(open))
}

func (g *gauges) metrics(m *harness.Member) (text []byte) {
	harness.Await(g.t, "the metrics of "+m.Name, func() (err error) {
		if slices.Contains(g.Agents, m) {
			text, err = g.Client.NodeMetrics(g.t.Context(), m.Name)
			return err
		}
		response, err := g.web.Get("https://" + m.Address + "/metrics")
		if err == nil {
			defer response.Body.Close()
			text, err = io.ReadAll(response.Body)
		}
		return err
	})
	return text
}

// figure is the number on the line that begins with a label.
func (g *gauges) figure(text []byte, label string) (value float64) {
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	if _, err := fmt.Sscan(rest, &value); err != nil {
		g.t.Fatalf("no figure follows %q in:\n%s", label, text)
	}
	return value
}

// readDisk counts tasks' logs apart, since they would hide the rest. It passes over files that go while it looks.
func readDisk(readings map[gauge]float64, m *harness.Member) {
	_ = filepath.WalkDir(m.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		name := m.Name
		if strings.HasPrefix(path, taskLogsOf(m)) {
			name += " task logs"
		}
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			readings[gauge{diskMiB, name}] += float64(stat.Blocks) * 512 / (1 << 20)
			readings[gauge{files, name}]++
		}
		return nil
	})
}
