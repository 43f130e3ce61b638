# A saturated bucket is no alert: that is a run going as fast as it can.
groups:
  - name: tokenfloor
    rules:
      - alert: TokenfloorUnreachable
        expr: up{job="tokenfloor"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot reach tokenfloor serve. While it is down, it archives no runs."}
      - alert: TokenfloorRedisDown
        expr: tokenfloor_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Redis does not answer. Workers send nothing until it is back."}
      - alert: TokenfloorNoWorkers
        expr: tokenfloor_queue_depth{queue="standing"} > 0 and ignoring (queue) tokenfloor_standing_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Submitted runs are waiting, and no standing worker is running."}
      - alert: TokenfloorShortOfWorkers
        expr: tokenfloor_run_binding{binding="workers"} == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "More workers would speed up run {{ $labels.run }}."}
      - alert: TokenfloorStalled
        # Over all runs, since one may rightly wait behind a higher priority.
        expr: max(tokenfloor_run_running) == 1 unless sum(increase(tokenfloor_calls_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A run is running, but no call is being answered."}
      - alert: TokenfloorRefused
        expr: rate(tokenfloor_refusals_total[5m]) * 60 > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Key {{ $labels.key }} keeps getting 429s. Other traffic may share its rate limit."}
      - alert: TokenfloorProviderErrors
        expr: rate(tokenfloor_provider_errors_total[5m]) * 60 > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The provider of key {{ $labels.key }} keeps failing."}
