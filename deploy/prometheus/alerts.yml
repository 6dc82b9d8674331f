groups:
  - name: berth-quorum
    rules:
      - alert: BerthNoLeader
        expr: absent(berth_raft_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server leads. Nothing can change, and exclusive tasks stop. See `berth status`.
      - alert: BerthServerUnhealthy
        expr: berth_server_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Server {{ $labels.server }} is down or behind. See `berth status`.
      - alert: BerthLeaderKeepsChanging
        expr: max(delta(berth_raft_term[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: Elections keep happening. Check the servers' disks and network.
      - alert: BerthWritesAreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(berth_raft_proposal_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One write in a hundred takes over a second. Check the servers' disks.

  - name: berth-work
    rules:
      - alert: BerthNodeDead
        expr: max by (node) (berth_node_info{liveness="dead", cordoned="false"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is dead. Cordon it if that is meant, or delete it if it is gone.
      - alert: BerthServiceDown
        expr: max by (namespace, workload) (berth_workload_ready_tasks{mode!="Batch"} == 0 and berth_workload_desired_tasks > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No task is ready. See `berth describe workload {{ $labels.workload }} -n {{ $labels.namespace }}`.
      - alert: BerthServiceWaits
        expr: max by (namespace, workload) (berth_workload_waiting{mode!="Batch"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A task cannot start. See `berth why {{ $labels.workload }} -n {{ $labels.namespace }}`.
      - alert: BerthWorkloadFailed
        expr: max by (namespace, workload) (berth_workload_failed_tasks) > 0
        labels: {severity: warning}
        annotations:
          summary: An index failed for good. See `berth logs {{ $labels.workload }} -n {{ $labels.namespace }}`.
      - alert: BerthTaskKeepsRestarting
        expr: increase(berth_task_attempts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: See `berth logs {{ $labels.task }} -n {{ $labels.namespace }} --previous`.
