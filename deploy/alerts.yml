# Prometheus rules for jobs that run with --metrics-addr. docs/operations.md says what to do about each.
groups:
  - name: spanbeam
    rules:
      - alert: SpanbeamGone
        expr: |
          group by (job_name) (last_over_time(spanbeam_unavailable[1d]))
          unless group by (job_name) (spanbeam_unavailable)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} ran within the last day, and no longer does"

      # This one needs the scrape's job to be named spanbeam.
      - alert: SpanbeamTargetDown
        expr: up{job="spanbeam"} == 0 unless on (instance) last_over_time(spanbeam_unavailable[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No job has answered at {{ $labels.instance }} for a day, or ever"

      - alert: SpanbeamRestarting
        expr: |
          changes(max by (job_name) (last_over_time(
            process_start_time_seconds{job_name!=""}[5m]))[30m:1m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has started {{ $value }} times in half an hour"

      # The look back keeps this alert up across restarts. A run that has saved nothing is as far as its start.
      - alert: SpanbeamBehind
        expr: |
          time() - max by (job_name) (
            last_over_time(spanbeam_position_ms[5m]) or last_over_time(spanbeam_start_ms[5m])
          ) / 1000 > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} is {{ $value | humanizeDuration }} behind"

      # Less is left than has passed, whatever the stream's retention is.
      - alert: SpanbeamRetentionRunningOut
        expr: |
          min by (job_name) (spanbeam_retention_left_seconds)
          < time() - min by (job_name) (spanbeam_watermark_ms) / 1000
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} loses changes in {{ $value | humanizeDuration }}"

      - alert: SpanbeamWaiting
        expr: max by (job_name, service) (spanbeam_unavailable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is waiting for {{ $labels.service }}"

      # The second line is for letters that were made before a run's first scrape.
      - alert: SpanbeamDeadLetters
        expr: |
          group by (job_name, table) (
            increase(spanbeam_dead_lettered_total[15m]) > 0
            or (spanbeam_dead_lettered_total > 0 unless spanbeam_dead_lettered_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "MongoDB refuses changes of {{ $labels.table }} from {{ $labels.job_name }}"

      - alert: SpanbeamRowsMended
        expr: group by (job_name, table) (increase(spanbeam_mended_total[1h]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.job_name }} has found wrong rows in {{ $labels.table }}"

      - alert: SpanbeamBackfillStalled
        expr: |
          sum by (job_name) (spanbeam_backfill_tables_left) > 0
          unless sum by (job_name) (increase(spanbeam_backfilled_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The backfill of {{ $labels.job_name }} stands still"
