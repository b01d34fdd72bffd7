# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: a source that stays stale is one alert, however many replicas say so, and a brief lapse is none
    input_series:
      - {series: 'gputally_source_status{instance="a", source="prod", status="stale"}', values: 0 1x10}
      - {series: 'gputally_source_status{instance="b", source="prod", status="stale"}', values: 0 1x10}
      - {series: 'gputally_source_status{instance="a", source="lab", status="stale"}', values: 0 0 1 1 0x8}
      - {series: 'gputally_source_status{instance="a", source="lab", status="fresh"}', values: 1 1 0 0 1x8}
    alert_rule_test:
      - {eval_time: 2m, alertname: GputallySourceStale, exp_alerts: []}
      - eval_time: 3m
        alertname: GputallySourceStale
        exp_alerts:
          - exp_labels: {source: prod, severity: critical}
            exp_annotations:
              summary: prod is stale, so all its GPUs are unknown
              description: Run `gputally doctor`, and check that its ingest, NATS and accounting are running.

  - name: a degraded source
    input_series:
      - {series: 'gputally_source_status{source="prod", status="degraded"}', values: 1x20}
      - {series: 'gputally_source_status{source="lab", status="degraded"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: GputallySourceDegraded, exp_alerts: []}
      - eval_time: 15m
        alertname: GputallySourceDegraded
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: Part of prod cannot be read
              description: "`gputally status --findings` says which part, and how to fix it."

  - name: each finding raises its own alert, and replicas are not added
    input_series:
      - {series: 'gputally_findings{instance="a", source="prod", code="overcommitted"}', values: 2x20 stale}
      - {series: 'gputally_findings{instance="b", source="prod", code="overcommitted"}', values: 2x20 stale}
      - {series: 'gputally_findings{instance="a", source="lab", code="unhealthy_devices"}', values: 3x40}
      - {series: 'gputally_findings{instance="a", source="pool", code="phantom_backfill"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: GputallyOvercommitted, exp_alerts: []}
      - eval_time: 10m
        alertname: GputallyOvercommitted
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: "prod: jobs hold more GPUs than are usable, in 2 place(s)"
              description: /v1/findings?code=overcommitted names the nodes. A job there may have lost its GPU.
      - {eval_time: 22m, alertname: GputallyOvercommitted, exp_alerts: []}
      - {eval_time: 14m, alertname: GputallyUnhealthyDevices, exp_alerts: []}
      - eval_time: 15m
        alertname: GputallyUnhealthyDevices
        exp_alerts:
          - exp_labels: {source: lab, severity: warning}
            exp_annotations:
              summary: "lab: GPUs are unhealthy, in 3 place(s)"
              description: /v1/findings?code=unhealthy_devices names the nodes.
      - {eval_time: 29m, alertname: GputallyPhantomBackfill, exp_alerts: []}
      - eval_time: 30m
        alertname: GputallyPhantomBackfill
        exp_alerts:
          - exp_labels: {source: pool, severity: warning}
            exp_annotations:
              summary: "pool: backfill slots offer GPUs that are not idle, on 1 machine(s)"
              description: /v1/findings?code=phantom_backfill names the machines.

  - name: broken GPUs, idle jobs and unreadable metrics, with replicas not added
    input_series:
      - {series: 'gputally_findings{instance="a", source="prod", code="gpu_fault", severity="error"}', values: 2x70}
      - {series: 'gputally_findings{instance="b", source="prod", code="gpu_fault", severity="error"}', values: 2x70}
      - {series: 'gputally_findings{instance="a", source="lab", code="telemetry_unreadable"}', values: 1x70}
      - {series: 'gputally_findings{instance="a", source="prod", code="telemetry_unreadable"}', values: 1x3 stale}
      - {series: 'gputally_held_but_idle_units{instance="a", source="prod", kind="whole", model="H100"}', values: 4x70}
      - {series: 'gputally_held_but_idle_units{instance="b", source="prod", kind="whole", model="H100"}', values: 4x70}
      - {series: 'gputally_held_but_idle_units{instance="a", source="prod", kind="whole", model="T4"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 4m, alertname: GputallyGpuFault, exp_alerts: []}
      - eval_time: 5m
        alertname: GputallyGpuFault
        exp_alerts:
          - exp_labels: {source: prod, severity: critical}
            exp_annotations:
              summary: "prod: 2 GPU(s) are broken"
              description: /v1/findings?code=gpu_fault names them. The scheduler may still give them to jobs.
      - eval_time: 15m
        alertname: GputallyTelemetryUnreadable
        exp_alerts:
          - exp_labels: {source: lab, severity: warning}
            exp_annotations:
              summary: "lab: GPU metrics cannot be read, so idle jobs and broken GPUs are not seen"
              description: /v1/findings?code=telemetry_unreadable says why.
      - {eval_time: 59m, alertname: GputallyHeldButIdle, exp_alerts: []}
      - eval_time: 60m
        alertname: GputallyHeldButIdle
        exp_alerts:
          - exp_labels: {source: prod, kind: whole, model: H100, severity: info}
            exp_annotations:
              summary: "prod: jobs hold 4 H100 and do not use them"
              description: "`gputally jobs --idle` names the jobs and their users."

  - name: lost GPUs and a dead node raise alerts, and a reboot does not
    input_series:
      - {series: 'gputally_findings{instance="a", source="prod", code="gpus_missing"}', values: 1x20}
      - {series: 'gputally_findings{instance="a", source="prod", code="node_down"}', values: 2x20}
      - {series: 'gputally_findings{instance="b", source="prod", code="node_down"}', values: 2x20}
      - {series: 'gputally_findings{instance="a", source="lab", code="gpus_missing"}', values: 1x5 stale}
      - {series: 'gputally_findings{instance="a", source="lab", code="node_down"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: GputallyGpusMissing, exp_alerts: []}
      - eval_time: 10m
        alertname: GputallyGpusMissing
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: "prod: 1 node(s) have lost GPUs"
              description: /v1/findings?code=gpus_missing names the nodes, and how many GPUs they had.
      - {eval_time: 9m, alertname: GputallyNodeDown, exp_alerts: []}
      - eval_time: 10m
        alertname: GputallyNodeDown
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: "prod: 2 GPU node(s) are down"
              description: /v1/findings?code=node_down names the nodes.

  - name: only jobs that lack GPUs for an hour raise an alert
    input_series:
      - {series: 'gputally_waiting_jobs_short_of_gpus{source="prod", model="H100", kind="whole"}', values: 4x70}
      - {series: 'gputally_waiting_jobs_short_of_gpus{source="prod", model="T4", kind="whole"}', values: 0x70}
      - {series: 'gputally_waiting_jobs{source="prod", model="T4", kind="whole"}', values: 9x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: GputallyJobsWaitingForGpus, exp_alerts: []}
      - eval_time: 60m
        alertname: GputallyJobsWaitingForGpus
        exp_alerts:
          - exp_labels: {source: prod, model: H100, kind: whole, severity: warning}
            exp_annotations:
              summary: "prod: 4 job(s) wait because too few GPUs are free (model H100)"
              description: /v1/demand gives their shapes, and `gputally fit` says why one cannot start.

  - name: silence begins when the last connected replica goes
    input_series:
      - {series: 'gputally_query_nats_connected{instance="a"}', values: 0x30}
      - {series: 'gputally_query_nats_connected{instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: GputallySilent, exp_alerts: []}
      - eval_time: 15m
        alertname: GputallySilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No query service is both scraped and connected to NATS
              description: The other alerts cannot be trusted meanwhile.

  - name: lag, and a lost node of a source that is not stale
    input_series:
      - {series: 'gputally_service_lag_seconds{source="prod"}', values: 90x20}
      - {series: 'gputally_service_lag_seconds{source="lab"}', values: 1x20}
      - {series: 'gputally_query_nodes_doubted{source="prod"}', values: 1x20}
      - {series: 'gputally_query_nodes_doubted{source="lab"}', values: 1x20}
      - {series: 'gputally_source_status{source="prod", status="stale"}', values: 0x20}
      - {series: 'gputally_source_status{source="lab", status="stale"}', values: 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: GputallyLagging
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: A service is 1m 30s behind prod
              description: Check its CPU, its disk and its clock.
      - eval_time: 10m
        alertname: GputallyNodeMessageLost
        exp_alerts:
          - exp_labels: {source: prod, severity: warning}
            exp_annotations:
              summary: A query service lacks a node of prod, so fit answers unknown
              description: Look in accounting's log for messages that NATS refused.
