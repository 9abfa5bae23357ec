# Example alert rules for stations scraped under the job name "linesift". Suit the shares to your own product.
groups:
  - name: linesift
    rules:
      - alert: StationLost
        expr: up{job="linesift"} == 0 or on (instance) linesift_state{state="lost"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of reach, or its inspection loop has hung."

      - alert: StationNotPassing
        expr: sum by (instance) (linesift_state{state=~"starting|fault|alarm"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has let nothing through for five minutes. Its page says why."

      - alert: StationRestarting
        expr: changes(linesift_epoch[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. See its log."

      - alert: ManyFaults
        expr: >
          sum by (instance) (rate(linesift_items_total{verdict="fault"}[10m]))
          / sum by (instance) (rate(linesift_items_total[10m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot judge {{ $value | humanizePercentage }} of its items."

      - alert: ManyRejects
        expr: >
          sum by (instance) (rate(linesift_items_total{verdict="reject"}[10m]))
          / sum by (instance) (rate(linesift_items_total[10m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanizePercentage }} of its items."

      - alert: LatencyNearDeadline
        expr: histogram_quantile(0.99, rate(linesift_latency_seconds_bucket[10m])) > 0.75 * linesift_deadline_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to missing its deadline. Slow the belt, or unload the box."

      - alert: StationWarning
        expr: linesift_warning == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} shows a {{ $labels.topic }} warning."

      - alert: ShadowDisagrees
        expr: linesift_shadow_disagreements / (linesift_shadow_judged >= 100) > 0.05
        labels: {severity: info}
        annotations:
          summary: "The candidate on {{ $labels.instance }} disagrees on {{ $value | humanizePercentage }} of items."

      - alert: DiskNearlyFull
        expr: linesift_disk_free_bytes < 1e9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 1 GB free. A station that cannot record stops passing."
