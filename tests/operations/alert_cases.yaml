# For `promtool test rules`. Samples are a minute apart. Instance a is faulty, and b is healthy.
rule_files: [../../conf/alerts.yaml]
tests:
  - name: a replica is down, and another only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="metafront", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="metafront", instance="b"}', values: 1 1 1 0}
      - {series: 'up{job="other", instance="b"}', values: 0 0 0 0}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="MetafrontDown", instance="a"}', value: 1}

  - name: members are down, and one that a reload removed reads NaN
    interval: 1m
    input_series:
      - {series: 'metafront_member_up{instance="a", member="m1"}', values: 0x6}
      - {series: 'metafront_member_up{instance="a", member="removed"}', values: NaN NaN NaN NaN NaN NaN}
      - {series: 'metafront_member_up{instance="b", member="m1"}', values: 1 1 1 0 0 0}
      - {series: 'metafront_member_up{instance="b", member="m2"}', values: 1x6}
      - {series: 'metafront_member_ejections_total{instance="a", member="m2"}', values: 1+1x6}
      - {series: 'metafront_member_ejections_total{instance="b", member="m1"}', values: _ _ _ 1 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="MetafrontNoMember", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontMemberDown", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontMemberFlapping", instance="a"}', value: 1}

  - name: an error rate of 5% fires, but one of 0.1% does not
    interval: 1m
    input_series:
      - {series: 'metafront_call_seconds_count{instance="a", outcome="hit"}', values: 0+950x10}
      - {series: 'metafront_call_seconds_count{instance="a", outcome="failed"}', values: 0+50x10}
      - {series: 'metafront_call_seconds_count{instance="b", outcome="hit"}', values: 0+999x10}
      - {series: 'metafront_call_seconds_count{instance="b", outcome="failed"}', values: 0+1x10}
    alert_rule_test:
      - alertname: MetafrontCallsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: 5% of the calls to a fail without a reply.}

  - name: single events fire alerts, which then resolve
    interval: 1m
    input_series:
      - {series: 'metafront_checks_total{instance="a", result="different"}', values: 0 1x30}
      - {series: 'metafront_checks_total{instance="b", result="raced"}', values: 0+1x30}
      - {series: 'metafront_audit_lost_total{instance="a"}', values: 0 1x30}
      - {series: 'metafront_refused_writes_total{instance="a"}', values: 0 1x30}
      - {series: 'metafront_reloads_total{instance="a", result="refused"}', values: 0 1x30}
      - {series: 'metafront_reloads_total{instance="b", result="applied"}', values: 0+1x30}
      - {series: 'metafront_limit_refusals_total{instance="a", limit="nesting"}', values: _ 1x30}
      - {series: 'metafront_limit_refusals_total{instance="b", limit="limits.idle_timeout"}', values: _ 1+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="MetafrontDifferentAnswer", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontAuditLost", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontWritesRefused", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontReloadRefused", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontLimitReached", instance="a"}', value: 1}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: a log is lost or lags, and another metastore never had one
    interval: 1m
    input_series:
      - {series: 'metafront_log_in_force{instance="a"}', values: 1 0x10}
      - {series: 'metafront_log_in_force{instance="b"}', values: 0x10}
      - {series: 'metafront_log_lag_seconds{instance="a"}', values: 0+60x10}
      - {series: 'metafront_log_lag_seconds{instance="b"}', values: 0 0 0 0 0 0 30 30 0 30 30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MetafrontLogLost", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontLogLagging", instance="a"}', value: 1}

  - name: sustained overload fires, but bursts and manual purges do not
    interval: 1m
    input_series:
      - {series: 'metafront_queued_calls{instance="a"}', values: 4x15}
      - {series: 'metafront_queued_calls{instance="b"}', values: 0x12 90 90 90}
      - {series: 'metafront_flushes_total{instance="a", cause="unknown_method"}', values: 1+1x15}
      - {series: 'metafront_flushes_total{instance="b", cause="purge"}', values: 1+1x15}
      - {series: 'metafront_limit_refusals_total{instance="a", limit="upstream.max_queue"}', values: 1+1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MetafrontCallsQueued", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontFrequentFlushes", instance="a"}', value: 1}
          - {labels: '{alertname="MetafrontLimitReached", instance="a"}', value: 1}
