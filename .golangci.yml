version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - modernize
    - nolintlint
    - unconvert
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way: api <- placement, authority <- fsm <- leader, apiserver <- server <- cli.
    # In lax mode an allowed prefix wins over a shorter denied one.
    depguard:
      rules:
        api:
          list-mode: lax
          files: ["${base-path}/api/**", "!$test"]
          deny: &ours
            - pkg: berth.dev/berth
              desc: see "Packages" in docs/architecture.md for which way imports point
        pure:
          list-mode: lax
          files: ["${base-path}/placement/**", "${base-path}/authority/**", "!$test"]
          allow: [berth.dev/berth/api$]
          deny:
            - pkg: berth.dev/berth
              desc: a pure package knows only api
            - pkg: net
              desc: a pure package does no I/O
            - pkg: os
              desc: a pure package does no I/O
        fsm:
          list-mode: lax
          files: ["${base-path}/fsm/**", "!$test"]
          allow: [berth.dev/berth/api$, berth.dev/berth/placement$, berth.dev/berth/authority$]
          deny: *ours
        wire:
          list-mode: lax
          files: ["${base-path}/transport/**", "${base-path}/gossip/**", "!$test"]
          allow: [berth.dev/berth/api$, berth.dev/berth/transport, berth.dev/berth/gossip]
          deny: *ours
        client:
          list-mode: lax
          files: ["${base-path}/client/*.go", "!$test"]
          allow: [berth.dev/berth/api$]
          deny: *ours
        node:
          list-mode: lax
          files: ["${base-path}/internal/agent/**", "${base-path}/internal/keeper/**", "${base-path}/internal/uplink/**", "!$test"]
          deny:
            - {pkg: berth.dev/berth/fsm, desc: a node never sees the replicated state}
            - {pkg: berth.dev/berth/authority, desc: a node never sees the replicated state}
            - {pkg: berth.dev/berth/placement, desc: a node places nothing}
            - {pkg: berth.dev/berth/internal/leader, desc: a node knows servers only through transport}
            - {pkg: berth.dev/berth/internal/apiserver, desc: a node knows servers only through transport}
            - {pkg: berth.dev/berth/internal/server, desc: a node knows servers only through transport}
            - {pkg: berth.dev/berth/internal/cli, desc: only main imports cli}
        loops:
          list-mode: lax
          files: ["${base-path}/internal/leader/**", "${base-path}/internal/apiserver/**", "!$test"]
          allow: [berth.dev/berth/internal/leader/, berth.dev/berth/internal/apiserver/]
          deny:
            - {pkg: berth.dev/berth/internal/leader, desc: the leader and the API server meet only in fsm}
            - {pkg: berth.dev/berth/internal/apiserver, desc: the leader and the API server meet only in fsm}
            - {pkg: berth.dev/berth/internal/server, desc: server wires these packages together}
            - {pkg: berth.dev/berth/internal/agent, desc: the leader knows nodes only through transport}
            - {pkg: berth.dev/berth/internal/cli, desc: only main imports cli}
            - {pkg: github.com/hashicorp/raft, desc: only server and transport know Raft}
        server:
          list-mode: lax
          files: ["${base-path}/internal/server/**", "!$test"]
          deny:
            - {pkg: berth.dev/berth/internal/cli, desc: only main imports cli}
        cli:
          list-mode: lax
          # hello.go is a demonstration's web server.
          files: ["${base-path}/internal/cli/**", "!${base-path}/internal/cli/hello.go", "!$test"]
          deny:
            - {pkg: net/http, desc: commands reach a cluster only through client}
            - {pkg: k8s.io/client-go, desc: commands reach a cluster only through client}
        everywhere:
          list-mode: lax
          deny:
            - {pkg: k8s.io/apiserver, desc: "it brings etcd, CEL and gRPC along"}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
