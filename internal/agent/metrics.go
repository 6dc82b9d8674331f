package agent

import (
	"io"
	"strconv"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/procfs"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/metrics"
)

// WriteMetrics measures the node and its tasks, in Prometheus' text format.
func (a *agent) WriteMetrics(w io.Writer) error {
	families, err := metrics.NewRegistry(a.measure).Gather()
	for _, family := range families {
		if err == nil {
			_, err = expfmt.MetricFamilyToText(w, family)
		}
	}
	return err
}

// measured is an unfinished task.
type measured struct {
	labels []string
	state  api.TaskState
}

func (a *agent) unfinishedTasks() (tasks []measured) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tasks {
		if o := t.order; o != nil && !t.life.State.Finished {
			tasks = append(tasks, measured{[]string{o.namespace, o.workload, strconv.Itoa(int(o.Index)), o.name()}, t.life.State})
		}
	}
	return tasks
}

func (a *agent) measure(scrape metrics.Scrape) {
	load, freeMemory, gpus := a.Vitals()
	if load != nil {
		scrape.Gauge("berth_agent_load_ratio", "The machine's load, from 0 to 1, as placement sees it.")(*load)
	}
	if freeMemory != nil {
		scrape.Gauge("berth_agent_free_memory_bytes", "The memory that the machine has available.")(float64(*freeMemory))
	}
	measureGPUs(scrape, gpus)
	labels := []string{"namespace", "workload", "index", "task"}
	ready := scrape.Gauge("berth_task_ready", "Whether the task passes its probe.", labels...)
	attempts := scrape.Counter("berth_task_attempts_total", "The number of the task's latest attempt.", labels...)
	cpu := scrape.Counter(metrics.TaskCPUSeconds, "CPU time of the running attempt's processes.", labels...)
	memory := scrape.Gauge(metrics.TaskMemoryBytes, "Resident memory, summed over the running attempt's processes.", labels...)

	tasks, uses := a.unfinishedTasks(), map[int]*use{}
	for _, t := range tasks {
		if t.state.PID != 0 {
			uses[int(t.state.PID)] = new(use)
		}
	}
	processes, err := readProcesses()
	if err != nil {
		a.log.Warn("cannot measure tasks", "error", err)
	}
	addUses(uses, processes)
	for _, t := range tasks {
		ready(metrics.Bool(t.state.Ready), t.labels...)
		attempts(float64(t.state.Attempt), t.labels...)
		if u := uses[int(t.state.PID)]; u != nil && u.processes > 0 {
			cpu(u.cpuSeconds, t.labels...)
			memory(float64(u.memory), t.labels...)
		}
	}
}

func measureGPUs(scrape metrics.Scrape, readings []api.GPUReading) {
	busy := scrape.Gauge("berth_agent_gpu_utilization_ratio", "The share of time in which the GPU ran a kernel, at its last probe.", "gpu")
	used := scrape.Gauge("berth_agent_gpu_used_memory_bytes", "The GPU's memory that was in use at its last probe.", "gpu")
	for _, reading := range readings {
		index := strconv.Itoa(int(reading.Index))
		utilization, usedMemory := reading.Use()
		if utilization != nil {
			busy(*utilization, index)
		}
		if usedMemory != nil {
			used(float64(*usedMemory), index)
		}
	}
}

// use is what some processes take.
type use struct {
	processes  int
	cpuSeconds float64
	memory     int
}

func readProcesses() (map[int]procfs.ProcStat, error) {
	all, err := procfs.AllProcs()
	processes := map[int]procfs.ProcStat{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil { // otherwise it has exited
			processes[process.PID] = stat
		}
	}
	return processes, err
}

// addUses adds each process to the first session in uses that it or an ancestor is in. A task's main process leads its session.
func addUses(uses map[int]*use, processes map[int]procfs.ProcStat) {
	const maxAncestors = 64 // a reused pid could make a loop
	for _, process := range processes {
		ancestor := process
		for n := 0; uses[ancestor.Session] == nil && ancestor.PPID != 0 && n < maxAncestors; n++ {
			ancestor = processes[ancestor.PPID]
		}
		if u := uses[ancestor.Session]; u != nil {
			process.UTime += uint(process.CUTime + process.CSTime) // children that it has waited for
			u.processes++
			u.cpuSeconds += process.CPUTime()
			u.memory += process.ResidentMemory()
		}
	}
}
