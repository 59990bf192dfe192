# Add this file to `rule_files`. It takes gateways and workers to be scraped under the job "headstart".
groups:
  - name: headstart
    rules:
      - alert: HeadstartDown
        expr: up{job="headstart"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
      - alert: HeadstartMissing
        expr: absent(up{job="headstart"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus knows no headstart process."
      - alert: HeadstartServerErrors
        expr: sum by (instance) (rate(headstart_refusals_total{code=~"internal|unavailable|timeout|unreadable_state"}[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests to {{ $labels.instance }} are failing. Its log says why."
      - alert: HeadstartOverloaded
        expr: sum by (instance) (rate(headstart_refusals_total{code="overloaded"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing requests for want of room."
      - alert: HeadstartSlowReadyAnswers
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(headstart_answer_seconds_bucket{path="fast"}[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Answers that were ready take over 50 ms on {{ $labels.instance }}. Look at Redis."
      - alert: HeadstartModelBehind
        expr: headstart_sessions_behind > 0.5 * headstart_sessions
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most sessions on {{ $labels.instance }} lack answers for their newest bar. Add a worker."
      - alert: HeadstartKafkaLag
        expr: headstart_kafka_lag > 10000 and deriv(headstart_kafka_lag[10m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is far behind Kafka, and is not catching up."
      - alert: HeadstartPartitionsPaused
        expr: headstart_kafka_paused_partitions > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partitions on {{ $labels.instance }} wait for a schema registry that has failed."
      - alert: HeadstartMessagesLost
        expr: increase(headstart_lost_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted messages before {{ $labels.instance }} had read them."
      - alert: HeadstartBadMessages
        expr: rate(headstart_bad_messages_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps getting messages that it cannot read. See the dead letters."
      - alert: HeadstartRecordsUnaccounted
        expr: increase(headstart_records_unaccounted_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records on {{ $labels.instance }} had no outcome, or two. This is a bug."
      - alert: HeadstartHeadlinesUnjudged
        expr: increase(headstart_unjudged_headlines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not judge some stories: a question is too long for the model."
      # It also changes as a process starts.
      - alert: HeadstartStoreLostWrites
        expr: changes(headstart_store_era[15m]) > 0 and time() - process_start_time_seconds > 1000
        labels: {severity: warning}
        annotations:
          summary: "Redis may have lost writes, as after a failover."
      - alert: HeadstartGateShutByAudit
        expr: headstart_gates_shut_by_audit > 0
        labels: {severity: warning}
        annotations:
          summary: "An audit has shut a gate on {{ $labels.instance }}. Calibrate again."
      - alert: HeadstartAlertsWaiting
        expr: min_over_time(headstart_alerts_pending[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Firings on {{ $labels.instance }} are not being delivered. See `headstart alert list`."
      # The counter has no sample before its first rise, which `increase` alone would miss.
      - alert: HeadstartAlertsAbandoned
        expr: >-
          increase(headstart_alert_deliveries_total{outcome="abandoned"}[15m]) > 0
          or (headstart_alert_deliveries_total{outcome="abandoned"}
          unless headstart_alert_deliveries_total{outcome="abandoned"} offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gave up firings to a {{ $labels.channel }}."
      - alert: HeadstartPoolShort
        expr: rate(headstart_pre_positions_total{outcome="skipped"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks the KV cells to compute ahead. Raise --pool-mb."
