# Scrapes berth and the workloads on it. docs/monitoring.md says how to make the three PEM files.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: berth-servers
    scheme: https
    tls_config: &viewer {ca_file: ca.pem, cert_file: cert.pem, key_file: key.pem, server_name: berth}
    static_configs:
      - targets: ["192.0.2.1:7440", "192.0.2.2:7440", "192.0.2.3:7440"]

  # Every server gives the same list, and Prometheus drops the duplicates.
  - job_name: berth-nodes
    scheme: https
    tls_config: *viewer
    http_sd_configs:
      - {url: "https://192.0.2.1:7440/apis/berth.dev/v1/nodetargets", tls_config: *viewer}
      - {url: "https://192.0.2.2:7440/apis/berth.dev/v1/nodetargets", tls_config: *viewer}

  # Each ready task that has a port named "metrics".
  - job_name: berth-tasks
    http_sd_configs:
      - {url: "https://192.0.2.1:7440/apis/berth.dev/v1/targets?port=metrics", tls_config: *viewer}
      - {url: "https://192.0.2.2:7440/apis/berth.dev/v1/targets?port=metrics", tls_config: *viewer}
