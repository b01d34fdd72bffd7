# Every query service reports the same site, so each rule takes the maximum over replicas before it adds anything.
groups:
  - name: gputally-site
    rules:
      - alert: GputallySourceStale
        expr: max by (source) (gputally_source_status{status="stale"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.source }} is stale, so all its GPUs are unknown"
          description: Run `gputally doctor`, and check that its ingest, NATS and accounting are running.

      - alert: GputallySourceDegraded
        expr: max by (source) (gputally_source_status{status="degraded"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Part of {{ $labels.source }} cannot be read"
          description: "`gputally status --findings` says which part, and how to fix it."

      - alert: GputallyOvercommitted
        expr: max by (source) (gputally_findings{code="overcommitted"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: jobs hold more GPUs than are usable, in {{ $value }} place(s)"
          description: /v1/findings?code=overcommitted names the nodes. A job there may have lost its GPU.

      - alert: GputallyUnhealthyDevices
        expr: max by (source) (gputally_findings{code="unhealthy_devices"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: GPUs are unhealthy, in {{ $value }} place(s)"
          description: /v1/findings?code=unhealthy_devices names the nodes.

      - alert: GputallyGpuFault
        expr: sum by (source) (max by (source, severity) (gputally_findings{code="gpu_fault"})) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.source }}: {{ $value }} GPU(s) are broken"
          description: /v1/findings?code=gpu_fault names them. The scheduler may still give them to jobs.

      - alert: GputallyHeldButIdle
        expr: max by (source, kind, model) (gputally_held_but_idle_units) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.source }}: jobs hold {{ $value }} {{ $labels.model }} and do not use them"
          description: "`gputally jobs --idle` names the jobs and their users."

      - alert: GputallyTelemetryUnreadable
        expr: max by (source) (gputally_findings{code="telemetry_unreadable"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: GPU metrics cannot be read, so idle jobs and broken GPUs are not seen"
          description: /v1/findings?code=telemetry_unreadable says why.

      - alert: GputallyGpusMissing
        expr: max by (source) (gputally_findings{code="gpus_missing"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: {{ $value }} node(s) have lost GPUs"
          description: /v1/findings?code=gpus_missing names the nodes, and how many GPUs they had.

      - alert: GputallyNodeDown
        expr: max by (source) (gputally_findings{code="node_down"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: {{ $value }} GPU node(s) are down"
          description: /v1/findings?code=node_down names the nodes.

      - alert: GputallyPhantomBackfill
        expr: max by (source) (gputally_findings{code="phantom_backfill"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: backfill slots offer GPUs that are not idle, on {{ $value }} machine(s)"
          description: /v1/findings?code=phantom_backfill names the machines.

      - alert: GputallyJobsWaitingForGpus
        expr: max by (source, model, kind) (gputally_waiting_jobs_short_of_gpus) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }}: {{ $value }} job(s) wait because too few GPUs are free (model {{ $labels.model }})"
          description: /v1/demand gives their shapes, and `gputally fit` says why one cannot start.

  - name: gputally-services
    rules:
      - alert: GputallySilent
        expr: absent(gputally_query_nats_connected == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No query service is both scraped and connected to NATS
          description: The other alerts cannot be trusted meanwhile.

      - alert: GputallyLagging
        expr: max by (source) (gputally_service_lag_seconds) > 30
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A service is {{ $value | humanizeDuration }} behind {{ $labels.source }}"
          description: Check its CPU, its disk and its clock.

      - alert: GputallyNodeMessageLost
        expr: max by (source) (gputally_query_nodes_doubted) == 1 unless on (source) gputally_source_status{status="stale"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A query service lacks a node of {{ $labels.source }}, so fit answers unknown"
          description: Look in accounting's log for messages that NATS refused.
