# For `promtool test rules`. "well" must raise nothing, and each other instance only the alert that it is named for.
rule_files: [../../docs/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="linesift", instance="well"}', values: 1x20}
      - {series: 'linesift_state{instance="well", state="ready"}', values: 1x17 0 1 1}
      - {series: 'linesift_state{instance="well", state="alarm"}', values: 0x17 1 0 0}
      - {series: 'linesift_state{instance="well", state="lost"}', values: 0x20}
      - {series: 'linesift_epoch{instance="well"}', values: 4x10 5x9}
      - {series: 'linesift_items_total{instance="well", verdict="pass"}', values: 0+900x20}
      - {series: 'linesift_items_total{instance="well", verdict="reject"}', values: 0+99x20}
      - {series: 'linesift_items_total{instance="well", verdict="fault"}', values: 0+1x20}
      - {series: 'linesift_latency_seconds_bucket{instance="well", le="0.1"}', values: 0+1000x20}
      - {series: 'linesift_latency_seconds_bucket{instance="well", le="+Inf"}', values: 0+1000x20}
      - {series: 'linesift_deadline_seconds{instance="well"}', values: 0.4x20}
      - {series: 'linesift_warning{instance="well", topic="drift"}', values: 0x20}
      - {series: 'linesift_shadow_judged{instance="well"}', values: 10x20}
      - {series: 'linesift_shadow_disagreements{instance="well"}', values: 1x20}
      - {series: 'linesift_disk_free_bytes{instance="well"}', values: 5e10x20}
      - {series: 'linesift_items_total{instance="idle", verdict="fault"}', values: 5x20}

      - {series: 'up{job="linesift", instance="gone"}', values: 1x10 0x9}
      - {series: 'up{job="linesift", instance="hung"}', values: 1x20}
      - {series: 'linesift_state{instance="hung", state="lost"}', values: 0x10 1x9}
      - {series: 'linesift_state{instance="stopped", state="fault"}', values: 1x17 0x2}
      - {series: 'linesift_state{instance="stopped", state="alarm"}', values: 0x17 1x2}
      - {series: 'linesift_epoch{instance="restarting"}', values: 1+1x20}
      - {series: 'linesift_items_total{instance="faulting", verdict="pass"}', values: 0+90x20}
      - {series: 'linesift_items_total{instance="faulting", verdict="fault"}', values: 0+10x20}
      - {series: 'linesift_items_total{instance="rejecting", verdict="pass"}', values: 0+50x20}
      - {series: 'linesift_items_total{instance="rejecting", verdict="reject"}', values: 0+50x20}
      - {series: 'linesift_latency_seconds_bucket{instance="slow", le="0.3"}', values: 0+90x20}
      - {series: 'linesift_latency_seconds_bucket{instance="slow", le="0.5"}', values: 0+100x20}
      - {series: 'linesift_latency_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'linesift_deadline_seconds{instance="slow"}', values: 0.4x20}
      - {series: 'linesift_warning{instance="drifting", topic="drift"}', values: 0x10 1x9}
      - {series: 'linesift_shadow_judged{instance="shadowed"}', values: 200x20}
      - {series: 'linesift_shadow_disagreements{instance="shadowed"}', values: 30x20}
      - {series: 'linesift_disk_free_bytes{instance="full"}', values: 1e8x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StationLost", instance="gone"}', value: 1}
          - {labels: '{alertname="StationLost", instance="hung"}', value: 1}
          - {labels: '{alertname="StationNotPassing", instance="stopped"}', value: 1}
          - {labels: '{alertname="StationRestarting", instance="restarting"}', value: 1}
          - {labels: '{alertname="ManyFaults", instance="faulting"}', value: 1}
          - {labels: '{alertname="ManyRejects", instance="rejecting"}', value: 1}
          - {labels: '{alertname="LatencyNearDeadline", instance="slow"}', value: 1}
          - {labels: '{alertname="StationWarning", instance="drifting"}', value: 1}
          - {labels: '{alertname="ShadowDisagrees", instance="shadowed"}', value: 1}
          - {labels: '{alertname="DiskNearlyFull", instance="full"}', value: 1}
