# See docs/state.md. Each node needs the program in its PATH:
#   go build -o /usr/local/bin/pipeline ./examples/pipeline
apiVersion: berth.dev/v1
kind: Workload
metadata: {name: relay}
spec:
  command: [pipeline, relay]
  env: {VERSION: "1"}
  resources: {ports: [{name: http}]}
  ready: {socket: true}
  update: {strategy: Cutover}
---
apiVersion: berth.dev/v1
kind: Workload
metadata: {name: counter}
spec:
  command: [pipeline, counter]
  env: {VERSION: "1"}
  resources: {ports: [{name: http}]}
  ready: {socket: true}
  update: {strategy: Cutover}
