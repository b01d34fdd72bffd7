# The stack on the simulated site: `docker compose up`, then http://127.0.0.1:8080/.
# docker-compose.sources.yml turns it to real sources.
name: gputally-demo

x-confined: &confined
  user: "10001:10001"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gputally: &gputally
  <<: *confined
  image: gputally:${IMAGE_TAG:-local}
  pull_policy: never
  init: true

x-service: &service
  <<: *gputally
  restart: unless-stopped
  depends_on:
    nats: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - "import http.client as h; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/readyz');
        exit(c.getresponse().status != 200)"
    interval: 10s
    timeout: 5s
    start_period: 120s

x-settings: &settings
  GPUTALLY_DEMO: "true"
  GPUTALLY_NATS_URL: nats://nats:4222
  GPUTALLY_NATS_PASSWORD_FILE: /credentials/password
  # Where `gputally doctor` finds the container's own service.
  GPUTALLY_HEALTH_PORT: "8080"
  # Containers reach each other, but ports are published only on the host's loopback, and foreign names are refused.
  GPUTALLY_HTTP_HOST: 0.0.0.0
  GPUTALLY_HTTP_PUBLIC: "true"
  GPUTALLY_HTTP_ALLOWED_HOSTS: query,scheduler-config

services:
  # Generates a password for each service, in a volume that only that service mounts, and NATS's configuration.
  passwords:
    <<: *gputally
    # Everything waits for this service, so the one image is built here.
    build: .
    command: [nats-config, --write, /nats, --anonymous]
    network_mode: none
    volumes:
      - nats:/nats
      - ingest-kubernetes-password:/nats/users/ingest-kubernetes
      - ingest-htcondor-password:/nats/users/ingest-htcondor
      - ingest-slurm-password:/nats/users/ingest-slurm
      - accounting-password:/nats/users/accounting
      - query-password:/nats/users/query
      - notifier-password:/nats/users/notifier

  nats:
    <<: *confined
    image: nats:2.15.1-alpine
    command: [nats-server, --config, /nats/nats.conf, --store_dir, /nats, --addr, 0.0.0.0, --http_port, "8222"]
    init: true
    restart: unless-stopped
    depends_on:
      passwords: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes: ["nats:/nats"]
    healthcheck:
      # After one failed write, NATS stores nothing more until it is restarted, and Docker does not restart an unhealthy
      # container. So the third failure in a row ends the server. One that is still loading its store is left alone.
      test:
        - CMD-SHELL
        - |
          ask() { wget -q -T 4 -Y off -O /dev/null "http://127.0.0.1:8222/$$1"; }
          ask healthz && ask 'jsz?streams=1' && rm -f /tmp/failures && exit 0
          netstat -ltn | grep -q ':4222 ' && echo >>/tmp/failures && [ $$(wc -l </tmp/failures) -ge 3 ] &&
            echo 'Restarting NATS: JetStream failed three checks. Is its disk full?' >/proc/1/fd/2 &&
            killall -KILL nats-server
          exit 1
      interval: 5s
      timeout: 10s
      start_period: 60s

  ingest-kubernetes:
    <<: *service
    command: [serve, ingest-kubernetes, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: ingest-kubernetes
    volumes: ["ingest-kubernetes-password:/credentials:ro"]

  ingest-htcondor:
    <<: *service
    command: [serve, ingest-htcondor, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: ingest-htcondor
    volumes: ["ingest-htcondor-password:/credentials:ro"]

  ingest-slurm:
    <<: *service
    command: [serve, ingest-slurm, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: ingest-slurm
    volumes: ["ingest-slurm-password:/credentials:ro"]

  accounting:
    <<: *service
    command: [serve, accounting, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: accounting
      GPUTALLY_DATA_DIR: /data
    volumes: ["accounting-password:/credentials:ro", "history:/data"]

  query:
    <<: *service
    command: [serve, query, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: query
      GPUTALLY_SCHEDULER_URL: http://scheduler-config:8080
    ports: ["127.0.0.1:${QUERY_PORT:-8080}:8080"]
    volumes: ["query-password:/credentials:ro"]

  scheduler-config:
    <<: *service
    command: [serve, scheduler-config, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_PASSWORD_FILE: ""
      GPUTALLY_URL: http://query:8080
    depends_on:
      query: {condition: service_started}
    ports: ["127.0.0.1:${SCHEDULER_PORT:-8081}:8080"]

  # It does nothing until there is a target: docs/notifications.md.
  notifier:
    <<: *service
    command: [serve, notifier, --port, "8080"]
    environment:
      <<: *settings
      GPUTALLY_NATS_USER: notifier
      GPUTALLY_DATA_DIR: /data
      GPUTALLY_NOTIFY:
    volumes: ["notifier-password:/credentials:ro", "notifier:/data"]

volumes:
  nats:
  history:
  notifier:
  notifier-password:
  ingest-kubernetes-password:
  ingest-htcondor-password:
  ingest-slurm-password:
  accounting-password:
  query-password:
