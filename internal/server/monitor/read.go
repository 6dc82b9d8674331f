package monitor

import (
	"context"
	"strconv"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/metrics"
)

func (m *Monitor) read(scrape metrics.Scrape) {
	progress, view := m.quorum.Progress(), m.state.View()
	scrape.Gauge("berth_raft_leader", "Whether this server leads.")(metrics.Bool(progress.Leading))
	scrape.Gauge("berth_raft_has_leader", "Whether this server knows of a leader.")(metrics.Bool(progress.HasLeader))
	scrape.Gauge("berth_raft_term", "The current term.")(float64(progress.Term))
	scrape.Gauge("berth_raft_last_index", "The last entry in this server's log.")(float64(progress.LastIndex))
	scrape.Gauge("berth_raft_applied_index", "The last entry that Raft has handed to this server's state.")(float64(progress.Applied))
	if progress.Leading {
		readQuorum(scrape, m.quorum.Status(context.Background()))
		readNodes(scrape, view.Usage())
		readWork(scrape, view)
	}
}

func readQuorum(scrape metrics.Scrape, status api.ClusterStatus) {
	scrape.Gauge("berth_quorum_failure_tolerance", "How many more voters the quorum can lose.")(float64(status.FailureTolerance))
	healthy := scrape.Gauge("berth_server_healthy", "Whether the server answers and keeps up.", "server", "id")
	lag := scrape.Gauge("berth_server_lag_entries", "How far the server's state is behind the leader's.", "server", "id")
	for _, server := range status.Servers {
		healthy(metrics.Bool(server.Healthy), server.Name, server.ID)
		lag(float64(server.Lag), server.Name, server.ID)
	}
}

func readNodes(scrape metrics.Scrape, nodes []api.NodeUsage) {
	ofNode := func(name, help string) metrics.Family { return scrape.Gauge(name, help, "node") }
	info := scrape.Gauge("berth_node_info", "Always 1.", "node", "liveness", "trust", "cordoned")
	tasks := ofNode("berth_node_tasks", "The node's unfinished tasks.")
	cpu, cpuClaimed := ofNode("berth_node_cpu_cores", "The node's CPU."), ofNode("berth_node_cpu_claimed_cores", "CPU that is claimed or reserved.")
	memory, memoryClaimed := ofNode("berth_node_memory_bytes", "The node's memory."), ofNode("berth_node_memory_claimed_bytes", "Memory that is claimed or reserved.")
	gpuClaimed := scrape.Gauge("berth_node_gpu_claimed_ratio", "The share of one GPU that is claimed or reserved.", "node", "gpu", "model")

	byLiveness := map[api.Liveness]int{api.Alive: 0, api.Suspect: 0, api.Dead: 0, api.Unknown: 0}
	for _, n := range nodes {
		byLiveness[n.Liveness]++
		info(1, n.Name, string(n.Liveness), string(n.Trust), strconv.FormatBool(n.Unschedulable))
		tasks(float64(n.Tasks), n.Name)
		cpu(float64(n.MilliCPU.Total)/1000, n.Name)
		cpuClaimed(float64(n.MilliCPU.Claimed)/1000, n.Name)
		memory(float64(n.Memory.Total), n.Name)
		memoryClaimed(float64(n.Memory.Claimed), n.Name)
		for _, gpu := range n.GPUs {
			gpuClaimed(gpu.Claimed, n.Name, strconv.Itoa(int(gpu.Index)), gpu.Model)
		}
	}
	counts := scrape.Gauge("berth_nodes", "Nodes, by liveness.", "liveness")
	for liveness, n := range byLiveness {
		counts(float64(n), string(liveness))
	}
}

func readWork(scrape metrics.Scrape, view *fsm.View) {
	ofWorkload := func(name, help string) metrics.Family {
		return scrape.Gauge(name, help, "namespace", "workload", "mode")
	}
	desired := ofWorkload("berth_workload_desired_tasks", "The indexes that should run.")
	ready := ofWorkload("berth_workload_ready_tasks", "The tasks that count as ready.")
	updated := ofWorkload("berth_workload_updated_tasks", "The unfinished tasks that run the current spec.")
	failed := ofWorkload("berth_workload_failed_tasks", "The indexes that have failed for good.")
	waiting := ofWorkload("berth_workload_waiting", "Whether a task cannot be started or replaced.")

	var unplaced, commits int
	for w := range fsm.All[*fsm.Workload](view, "") {
		labels, counts := []string{w.Meta.Namespace, w.Meta.Name, string(w.Spec().Mode)}, w.Counts
		desired(float64(w.Desired()), labels...)
		ready(float64(counts.Ready), labels...)
		updated(float64(counts.Updated), labels...)
		failed(float64(counts.Failed), labels...)
		waiting(metrics.Bool(w.Verdict != nil && w.Verdict.Waiting != ""), labels...)
		unplaced += int(max(0, w.Desired()-counts.Live-counts.Succeeded-counts.Failed))
	}
	for commit := range fsm.All[*fsm.Commit](view, "") {
		if !commit.Phase().Finished() {
			commits++
		}
	}
	scrape.Gauge("berth_tasks_queued", "The indexes that should run and have no task.")(float64(unplaced))
	scrape.Gauge("berth_commits_in_progress", "The Commits that have not finished.")(float64(commits))
}
