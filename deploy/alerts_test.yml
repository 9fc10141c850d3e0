# promtool test rules alerts_test.yml
# The clock starts at 0, and a series has a sample each minute. The job "well" must raise no alert.
rule_files: [alerts.yml]
tests:
  - name: a job that is gone, one that has moved, and a target that never answered
    interval: 1m
    input_series:
      - {series: 'spanbeam_unavailable{job_name="shop",instance="a"}', values: 0x10 stale}
      - {series: 'up{job="spanbeam",instance="a"}', values: 1x10 0x1500}
      - {series: 'spanbeam_unavailable{job_name="well",instance="old"}', values: 0x10 stale}
      - {series: 'spanbeam_unavailable{job_name="well",instance="new"}', values: _x13 0x1500}
      - {series: 'up{job="spanbeam",instance="new"}', values: _x13 1x1500}
      - {series: 'up{job="spanbeam",instance="never"}', values: 0x20 stale}
      - {series: 'up{job="other",instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: SpanbeamGone, eval_time: 15m}
      - alertname: SpanbeamGone
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job_name: shop, severity: critical}
            exp_annotations: {summary: "shop ran within the last day, and no longer does"}
      - alertname: SpanbeamTargetDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: spanbeam, instance: never, severity: critical}
            exp_annotations: {summary: "No job has answered at never for a day, or ever"}
      - alertname: SpanbeamTargetDown
        eval_time: 25h
        exp_alerts:
          - exp_labels: {job: spanbeam, instance: a, severity: critical}
            exp_annotations: {summary: "No job has answered at a for a day, or ever"}

  - name: restarts, in place and as new instances
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job_name="shop",instance="a"}', values: 1 1 stale 2 2 stale 3 3 stale}
      - {series: 'process_start_time_seconds{job_name="shop",instance="b"}', values: _x9 4 4 stale 5x40}
      - {series: 'process_start_time_seconds{job_name="well"}', values: 1x5 2x50}
      - {series: 'process_start_time_seconds{job="other"}', values: 1+1x50}
    alert_rule_test:
      - {alertname: SpanbeamRestarting, eval_time: 10m}
      - alertname: SpanbeamRestarting
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job_name: shop, severity: warning}
            exp_annotations: {summary: shop has started 4 times in half an hour}
      - {alertname: SpanbeamRestarting, eval_time: 45m}

  - name: a position that stands still across a restart, and a run that never saves one
    interval: 1m
    input_series:
      - {series: 'spanbeam_position_ms{job_name="shop"}', values: 0x7 stale _ 0x10}
      - {series: 'spanbeam_start_ms{job_name="new"}', values: 60000x20}
      - {series: 'spanbeam_start_ms{job_name="well"}', values: 0x20}
      - {series: 'spanbeam_position_ms{job_name="well"}', values: 0+60000x20}
    alert_rule_test:
      - {alertname: SpanbeamBehind, eval_time: 10m}
      - alertname: SpanbeamBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job_name: shop, severity: critical}
            exp_annotations: {summary: shop is 12m 0s behind}
          - exp_labels: {job_name: new, severity: critical}
            exp_annotations: {summary: new is 11m 0s behind}

  - name: half of a retention of one hour has passed
    interval: 1m
    input_series:
      - {series: 'spanbeam_watermark_ms{job_name="shop"}', values: 0x40}
      - {series: 'spanbeam_retention_left_seconds{job_name="shop"}', values: 3600-60x40}
      - {series: 'spanbeam_watermark_ms{job_name="well"}', values: 0+60000x40}
      - {series: 'spanbeam_retention_left_seconds{job_name="well"}', values: 3600x40}
    alert_rule_test:
      - {alertname: SpanbeamRetentionRunningOut, eval_time: 30m}
      - alertname: SpanbeamRetentionRunningOut
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job_name: shop, severity: critical}
            exp_annotations: {summary: shop loses changes in 29m 0s}

  - name: a long outage and a short one
    interval: 1m
    input_series:
      - {series: 'spanbeam_unavailable{job_name="shop",service="MongoDB"}', values: 0 1x10}
      - {series: 'spanbeam_unavailable{job_name="well",service="Spanner"}', values: 0 0 0 0 1 1 1 0x5}
    alert_rule_test:
      - alertname: SpanbeamWaiting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job_name: shop, service: MongoDB, severity: warning}
            exp_annotations: {summary: shop is waiting for MongoDB}

  - name: dead letters, also before the first scrape, and mended rows
    interval: 1m
    input_series:
      - {series: 'spanbeam_dead_lettered_total{job_name="shop",table="T"}', values: 0x19 1x70}
      - {series: 'spanbeam_dead_lettered_total{job_name="shop",table="U"}', values: _x20 3x70}
      - {series: 'spanbeam_dead_lettered_total{job_name="well",table="T"}', values: 0x90}
      - {series: 'spanbeam_mended_total{job_name="shop",table="T"}', values: 0x19 2x70}
      - {series: 'spanbeam_mended_total{job_name="well",table="T"}', values: 0x90}
    alert_rule_test:
      - alertname: SpanbeamDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job_name: shop, table: T, severity: warning}
            exp_annotations: {summary: MongoDB refuses changes of T from shop}
          - exp_labels: {job_name: shop, table: U, severity: warning}
            exp_annotations: {summary: MongoDB refuses changes of U from shop}
      - {alertname: SpanbeamDeadLetters, eval_time: 40m}
      - alertname: SpanbeamRowsMended
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job_name: shop, table: T, severity: warning}
            exp_annotations: {summary: The audit of shop has found wrong rows in T}
      - {alertname: SpanbeamRowsMended, eval_time: 85m}

  - name: a backfill that stands still, one that goes on, and one that is done
    interval: 1m
    input_series:
      - {series: 'spanbeam_backfill_tables_left{job_name="shop"}', values: 2x30}
      - {series: 'spanbeam_backfilled_total{job_name="shop",table="T"}', values: 0 100 200x30}
      - {series: 'spanbeam_backfill_tables_left{job_name="well"}', values: 2x30}
      - {series: 'spanbeam_backfilled_total{job_name="well",table="T"}', values: 0+100x30}
      - {series: 'spanbeam_backfill_tables_left{job_name="done"}', values: 0x30}
    alert_rule_test:
      - {alertname: SpanbeamBackfillStalled, eval_time: 20m}
      - alertname: SpanbeamBackfillStalled
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job_name: shop, severity: warning}
            exp_annotations: {summary: The backfill of shop stands still}
