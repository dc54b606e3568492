groups:
  - name: lanewise
    rules:
      - alert: LanewiseNoReplicaReady
        expr: absent(lanewise_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.

      - alert: LanewiseReplicaDown
        expr: up{job="lanewise"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      # Callers' own mistakes and cancellations do not count.
      - alert: LanewiseCallsFailing
        expr: >
          sum by (model) (rate(lanewise_calls_total{
            status=~"INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
          / sum by (model) (rate(lanewise_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls to "{{ $labels.model }}" fail or expire.

      # A call that is refused before it is read has no model, so this sums over them.
      - alert: LanewiseCallsRefused
        expr: >
          sum(rate(lanewise_calls_total{status="RESOURCE_EXHAUSTED"}[5m]))
          / sum(rate(lanewise_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls are refused at a limit. Their errors name it.

      # The threshold is half of a speech frame, which lasts 80 ms.
      - alert: LanewiseQueueSlow
        expr: >
          histogram_quantile(0.99, sum by (model, le) (rate(lanewise_queue_seconds_bucket[5m])))
          > 0.04
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls to "{{ $labels.model }}" wait more than 40 ms. Add replicas.

      # Frames join a running batch instead of waiting, so their overload is not in the queue.
      - alert: LanewiseFramesLate
        expr: >
          histogram_quantile(0.99, sum by (model, le) (rate(lanewise_compute_seconds_bucket[5m])))
          > 0.08 and on (model) lanewise_model_info{op="predictor"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of frames of "{{ $labels.model }}" take more than 80 ms. Add replicas.

      - alert: LanewiseConnectionsRefused
        expr: increase(lanewise_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has reached --max-connections."

      - alert: LanewiseCallMemoryHigh
        expr: lanewise_call_memory_bytes / lanewise_call_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of --call-memory."

      - alert: LanewiseReloadFailed
        expr: increase(lanewise_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} kept its old models. Its log says why."

      # A rollout may take this long.
      - alert: LanewiseWeightsDiffer
        expr: count by (model) (count by (model, fingerprint) (lanewise_model_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Replicas serve different weights as "{{ $labels.model }}".
