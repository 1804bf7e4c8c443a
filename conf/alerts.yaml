# Prometheus alert rules. docs/monitoring.md describes the response to each.
groups:
  - name: metafront
    rules:
      - alert: MetafrontDown
        expr: up{job="metafront"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: MetafrontNoMember
        expr: max by (job, instance) (metafront_member_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No metastore is available to {{ $labels.instance }}."

      - alert: MetafrontCallsFailing
        expr: |
          sum by (job, instance) (rate(metafront_call_seconds_count{outcome="failed"}[5m]))
            / sum by (job, instance) (rate(metafront_call_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.instance }} fail without a reply."

      - alert: MetafrontDifferentAnswer
        expr: increase(metafront_checks_total{result="different"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A cached reply of {{ $labels.instance }} differed from the metastore's."

      - alert: MetafrontAuditLost
        expr: increase(metafront_audit_lost_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not write to its audit log."

      - alert: MetafrontMemberDown
        expr: metafront_member_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is unavailable to {{ $labels.instance }}."

      - alert: MetafrontMemberFlapping
        expr: increase(metafront_member_ejections_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} repeatedly ejects {{ $labels.member }}."

      - alert: MetafrontLogLagging
        expr: metafront_log_lag_seconds > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind the notification log."

      # This does not fire for a metastore that never had a notification log.
      - alert: MetafrontLogLost
        expr: metafront_log_in_force == 0 and max_over_time(metafront_log_in_force[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} no longer follows the notification log."

      - alert: MetafrontCallsQueued
        expr: metafront_queued_calls > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.instance }} have been queued for upstream capacity for 5 minutes."

      # A limit's series starts at its first rejection, which increase() alone would miss.
      - alert: MetafrontLimitReached
        expr: |
          increase(metafront_limit_refusals_total{limit!="limits.idle_timeout"}[10m]) > 0
            or metafront_limit_refusals_total{limit!="limits.idle_timeout"}
              unless last_over_time(metafront_limit_refusals_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected clients at the limit {{ $labels.limit }}."

      - alert: MetafrontFrequentFlushes
        expr: increase(metafront_flushes_total{cause!="purge"}[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} repeatedly flushes its cache because of {{ $labels.cause }}."

      - alert: MetafrontWritesRefused
        expr: increase(metafront_refused_writes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The write guard of {{ $labels.instance }} rejected an alter call."

      - alert: MetafrontReloadRefused
        expr: increase(metafront_reloads_total{result="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected its new configuration, and would not start with it."
