# Three servers and three nodes on one machine. See docs/deploying.md.
#
#   docker compose up -d --build
#   docker compose run --rm cli status
name: berth

x-image: &image
  image: berth:local
  pull_policy: never

x-member: &member
  <<: *image
  init: true
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, berth, health]
    interval: 5s
    timeout: 10s
    retries: 3
    start_period: 30s

x-server: &server
  <<: *member
  command: [berth, server, --secret-file, /run/berth/secret/server.secret, --join, "s1,s2,s3", --expect, "3"]
  environment: {BERTH_DATA_DIR: /var/lib/berth}

x-node: &node
  <<: *member
  command: [berth, agent, --token-file, /run/berth/token/node.token, --join, "s1,s2,s3"]
  environment: {BERTH_DATA_DIR: /var/lib/berth}

services:
  # Makes the credentials once. Each goes to a volume of its own, so that no node sees the secret.
  init:
    <<: *image
    build:
      context: .
      args:
        GO_IMAGE: ${GO_IMAGE:-golang:1.27}
        BASE_IMAGE: ${BASE_IMAGE:-debian:stable-slim}
    command:
      - sh
      - -ec
      - |
        cd /run/berth
        test -e secret/server.secret && exit
        rm -rf secret/new
        berth init secret/new --server s1 --server s2 --server s3
        mv secret/new/node.token token/
        mv secret/new/kubeconfig admin/
        mv secret/new/server.secret secret/
    volumes: ["secret:/run/berth/secret", "token:/run/berth/token", "admin:/run/berth/admin"]

  s1:
    <<: *server
    hostname: s1
    volumes: ["s1:/var/lib/berth", "secret:/run/berth/secret:ro"]
  s2:
    <<: *server
    hostname: s2
    volumes: ["s2:/var/lib/berth", "secret:/run/berth/secret:ro"]
  s3:
    <<: *server
    hostname: s3
    volumes: ["s3:/var/lib/berth", "secret:/run/berth/secret:ro"]

  n1:
    <<: *node
    hostname: n1
    volumes: ["n1:/var/lib/berth", "token:/run/berth/token:ro"]
  n2:
    <<: *node
    hostname: n2
    volumes: ["n2:/var/lib/berth", "token:/run/berth/token:ro"]
  n3:
    <<: *node
    hostname: n3
    volumes: ["n3:/var/lib/berth", "token:/run/berth/token:ro"]

  cli:
    <<: *image
    profiles: [cli]
    entrypoint: [berth]
    command: [status]
    environment: {BERTH_CONFIG: /run/berth/admin/kubeconfig}
    volumes: ["admin:/run/berth/admin:ro"]

volumes:
  secret:
  token:
  admin:
  s1:
  s2:
  s3:
  n1:
  n2:
  n3:
