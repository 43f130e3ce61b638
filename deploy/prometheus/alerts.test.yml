# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a run at its floor raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="tokenfloor"}', values: 1x30}
      - {series: tokenfloor_redis_up, values: 1x30}
      - {series: 'tokenfloor_queue_depth{queue="standing"}', values: 500x30}
      - {series: tokenfloor_standing_workers, values: 2x30}
      - {series: 'tokenfloor_run_running{run="nightly"}', values: 1x30}
      - {series: 'tokenfloor_run_binding{run="nightly",binding="allowance"}', values: 1x30}
      - {series: tokenfloor_calls_total, values: 0+80x30}
      - {series: 'tokenfloor_refusals_total{key="eval"}', values: 0x10 3x20}
      - {series: 'tokenfloor_provider_errors_total{key="eval"}', values: 0x10 3x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 13m, exp_samples: []}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: an idle service needs no workers
    interval: 1m
    input_series:
      - {series: 'tokenfloor_queue_depth{queue="standing"}', values: 0x30}
      - {series: tokenfloor_standing_workers, values: 0x30}
      - {series: 'tokenfloor_run_running{run="nightly"}', values: 0x30}
      - {series: tokenfloor_calls_total, values: 80x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="tokenfloor"}', values: 0x30}
      - {series: tokenfloor_redis_up, values: 0x30}
      - {series: 'tokenfloor_queue_depth{queue="standing"}', values: 40x30}
      - {series: tokenfloor_standing_workers, values: 0x30}
      - {series: 'tokenfloor_run_running{run="nightly"}', values: 1x30}
      - {series: 'tokenfloor_run_binding{run="nightly",binding="workers"}', values: 1x30}
      - {series: tokenfloor_calls_total, values: 80x30}
      - {series: 'tokenfloor_refusals_total{key="eval"}', values: 0+5x30}
      - {series: 'tokenfloor_provider_errors_total{key="eval"}', values: 0+5x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 0m, exp_samples: []}
    alert_rule_test:
      - alertname: TokenfloorUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokenfloor}
            exp_annotations: {summary: "Prometheus cannot reach tokenfloor serve. While it is down, it archives no runs."}
      - alertname: TokenfloorRedisDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Redis does not answer. Workers send nothing until it is back."}
      - alertname: TokenfloorNoWorkers
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, queue: standing}
            exp_annotations: {summary: "Submitted runs are waiting, and no standing worker is running."}
      - alertname: TokenfloorShortOfWorkers
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, run: nightly, binding: workers}
            exp_annotations: {summary: "More workers would speed up run nightly."}
      - alertname: TokenfloorStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A run is running, but no call is being answered."}
      - alertname: TokenfloorRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, key: eval}
            exp_annotations: {summary: "Key eval keeps getting 429s. Other traffic may share its rate limit."}
      - alertname: TokenfloorProviderErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, key: eval}
            exp_annotations: {summary: "The provider of key eval keeps failing."}
