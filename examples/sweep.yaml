# A parameter sweep: six trials, run as the nodes have room, and then one job that waits for them all.
#
#   berth commit -f examples/sweep.yaml
#   berth logs -f sweep
#   berth logs -f sweep-done
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: sweep
spec:
  mode: Batch
  replicas: 6 # each task gets its own $BERTH_INDEX, from 0 to 5
  command: [./trial.sh]
  files:
    trial.sh: |
      #!/bin/bash
      rates=(0.1 0.01 0.001)
      batches=(32 64)
      echo "trained with rate=${rates[BERTH_INDEX / 2]} batch=${batches[BERTH_INDEX % 2]}"
  resources:
    cpu: 500m # trials that do not fit yet wait for others to finish
    # gpu: {share: 0.25}    # four trials to a GPU
  priority: -1 # other waiting work goes first
  restart: {policy: OnFailure, maxRetries: 2} # only the trial that failed runs again
---
apiVersion: berth.dev/v1
kind: Workload
metadata:
  name: sweep-done
spec:
  mode: Batch
  after: [sweep] # starts once every trial has succeeded
  command: [echo, all trials have succeeded]
