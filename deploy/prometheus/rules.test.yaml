rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: cuts that the relay recovers blame the upstream and page nobody
    interval: 1m
    input_series:
      - {series: 'relay_attempts_total{job="relay",instance="a",upstream="main",outcome="truncated"}', values: 0+15x30}
      - {series: 'relay_attempts_total{job="relay",instance="b",upstream="main",outcome="truncated"}', values: 0+5x30}
      - {series: 'relay_attempts_total{job="relay",instance="a",upstream="main",outcome="completed"}', values: 0+80x30}
      - {series: 'relay_attempts_total{job="relay",instance="a",upstream="backup",outcome="truncated"}', values: 0+1x30}
      - {series: 'relay_attempts_total{job="relay",instance="a",upstream="backup",outcome="completed"}', values: 0+24x30}
      - {series: 'relay_requests_total{job="relay",outcome="completed"}', values: 0+104x30}
      - {series: 'relay_requests_total{job="relay",outcome="truncated"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: RelayUpstreamTruncating}
      - eval_time: 20m
        alertname: RelayUpstreamTruncating
        exp_alerts:
          - exp_labels: {job: relay, upstream: main, severity: warning}
            exp_annotations: {summary: Upstream main cuts 20% of its answers.}
      - {eval_time: 20m, alertname: RelayClientsSeeTruncation}

  - name: cuts and errors that reach clients page, and refusals do not dilute them
    interval: 1m
    input_series:
      - {series: 'relay_requests_total{job="relay",outcome="completed"}', values: 0+88x20 1860+100x20}
      - {series: 'relay_requests_total{job="relay",outcome="truncated"}', values: 0+2x20 40+0x20}
      - {series: 'relay_requests_total{job="relay",outcome="failed"}', values: 0+10x20 200+0x20}
      - {series: 'relay_requests_total{job="relay",outcome="rejected"}', values: 0+5000x40}
    alert_rule_test:
      - eval_time: 20m
        alertname: RelayClientsSeeTruncation
        exp_alerts:
          - exp_labels: {job: relay, outcome: truncated, severity: critical}
            exp_annotations: {summary: 2% of requests end in a cut that the relay could not recover.}
      - eval_time: 20m
        alertname: RelayClientsSeeFailures
        exp_alerts:
          - exp_labels: {job: relay, outcome: failed, severity: critical}
            exp_annotations: {summary: 10% of requests end in an error.}
      - {eval_time: 35m, alertname: RelayClientsSeeTruncation}
      - {eval_time: 35m, alertname: RelayClientsSeeFailures}

  - name: one cut and one error on a quiet relay raise nothing, and no traffic has no ratio
    interval: 1m
    input_series:
      - {series: 'relay_attempts_total{job="relay",upstream="main",outcome="truncated"}', values: 0+0x10 1+0x30}
      - series: 'relay_attempts_total{job="relay",upstream="other",outcome="failed",reason="upstream_unreachable"}'
        values: 0+0x10 1+0x30
      - {series: 'relay_requests_total{job="relay",outcome="truncated"}', values: 0+0x10 1+0x30}
      - {series: 'relay_requests_total{job="relay",outcome="failed"}', values: 0+0x10 1+0x30}
    alert_rule_test:
      - {eval_time: 18m, alertname: RelayUpstreamTruncating}
      - {eval_time: 18m, alertname: RelayUpstreamUnreachable}
      - {eval_time: 18m, alertname: RelayClientsSeeTruncation}
      - {eval_time: 18m, alertname: RelayClientsSeeFailures}
    promql_expr_test:
      - eval_time: 18m
        expr: job_upstream:relay_attempts_truncated:ratio10m
        exp_samples:
          - {labels: 'job_upstream:relay_attempts_truncated:ratio10m{job="relay",upstream="main"}', value: 1}
      - {eval_time: 35m, expr: "job_upstream:relay_attempts_truncated:ratio10m"}

  - name: an upstream is unreachable when most attempts get no response
    interval: 1m
    input_series:
      - series: 'relay_attempts_total{job="relay",upstream="main",outcome="failed",reason="upstream_unreachable"}'
        values: 0+2x30
      - series: 'relay_attempts_total{job="relay",upstream="backup",outcome="failed",reason="upstream_unreachable"}'
        values: 0+2x30
      - {series: 'relay_attempts_total{job="relay",upstream="backup",outcome="completed"}', values: 0+50x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: RelayUpstreamUnreachable
        exp_alerts:
          - exp_labels: {job: relay, upstream: main, severity: warning}
            exp_annotations: {summary: Most attempts on upstream main get no HTTP response.}

  - name: a relay that stays down pages, but not a restart or the absent demo
    interval: 1m
    input_series:
      - {series: 'up{job="relay",instance="a"}', values: 1 1 0 0 0 0}
      - {series: 'up{job="relay",instance="b"}', values: 1 1 1 1 1 0}
      - {series: 'up{job="relay-demo",instance="c"}', values: 0+0x30}
    alert_rule_test:
      - {eval_time: 3m, alertname: RelayDown}
      - eval_time: 5m
        alertname: RelayDown
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape a.}
      - eval_time: 20m
        alertname: RelayDown
        exp_alerts:
          - exp_labels: {job: relay, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape any relay.}

  - name: a first burst of overload is seen, and so is a later one
    interval: 1m
    input_series:
      - {series: 'up{job="relay",instance="a"}', values: 1+0x60}
      - series: 'relay_requests_total{job="relay",instance="a",outcome="rejected",reason="too_many_open_requests"}'
        values: 0+0x14 40+0x24 70+0x20
      - series: 'relay_requests_total{job="relay",instance="a",outcome="rejected",reason="invalid_api_key"}'
        values: 0+9x60
      # Counted before Prometheus first scraped it.
      - {series: 'up{job="relay",instance="b"}', values: _x15 1+0x45}
      - series: 'relay_requests_total{job="relay",instance="b",outcome="rejected",reason="too_many_held_bytes"}'
        values: _x15 3+0x45
    alert_rule_test:
      - eval_time: 17m
        alertname: RelayOverloaded
        exp_alerts: &overloaded
          - exp_labels: {job: relay, instance: a, reason: too_many_open_requests, severity: critical}
            exp_annotations: {summary: "a refuses requests: too_many_open_requests."}
      - {eval_time: 30m, alertname: RelayOverloaded}
      - {eval_time: 42m, alertname: RelayOverloaded, exp_alerts: *overloaded}

  - name: the relay's own troubles are reported, and clear
    interval: 1m
    input_series:
      - {series: 'relay_ledger_up{job="relay",instance="a"}', values: 1 0+0x9 1+0x20}
      - {series: 'relay_ledger_dropped_rows_total{job="relay",instance="a",cause="queue_full"}', values: 0+0x5 7+0x25}
      - {series: 'relay_config_reloads_total{job="relay",instance="a",result="refused"}', values: 0+0x5 1+0x25}
      - {series: 'relay_config_reloads_total{job="relay",instance="a",result="applied"}', values: 0+1x30}
      - {series: 'relay_requests_total{job="relay",instance="a",reason="relay_error"}', values: 0+0x5 1+0x25}
    alert_rule_test:
      - {eval_time: 3m, alertname: RelayLedgerDown}
      - eval_time: 8m
        alertname: RelayLedgerDown
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations: {summary: a cannot write to its ledger. Rows wait in memory.}
      - eval_time: 8m
        alertname: RelayLedgerDroppingRows
        exp_alerts:
          - exp_labels: {job: relay, instance: a, cause: queue_full, severity: warning}
            exp_annotations: {summary: "a drops request rows: queue_full."}
      - eval_time: 8m
        alertname: RelayConfigRefused
        exp_alerts:
          - exp_labels: {job: relay, instance: a, result: refused, severity: warning}
            exp_annotations: {summary: "a refused a new configuration, and would not start with it."}
      - eval_time: 8m
        alertname: RelayInternalErrors
        exp_alerts:
          - exp_labels: {job: relay, instance: a, severity: warning}
            exp_annotations: {summary: a hit an internal error. Its log has the details.}
      - {eval_time: 25m, alertname: RelayLedgerDown}
      - {eval_time: 25m, alertname: RelayLedgerDroppingRows}
      - {eval_time: 25m, alertname: RelayConfigRefused}
      - {eval_time: 25m, alertname: RelayInternalErrors}

  - name: an outage of a quiet route pages within minutes, beside a busy route that is well
    interval: 30s
    input_series:
      - {series: 'relay_requests_total{job="relay",route="busy",outcome="completed"}', values: 0+900x60}
      - {series: 'relay_requests_total{job="relay",route="busy",outcome="failed"}', values: 0+3x60}
      - {series: 'relay_requests_total{job="relay",route="quiet",outcome="completed"}', values: 0+4x20 80+0x19 80+4x20}
      - {series: 'relay_requests_total{job="relay",route="quiet",outcome="failed"}', values: 0+0x20 4+4x19 80+0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: RelayOutage}
      - eval_time: 13m
        alertname: RelayOutage
        exp_alerts:
          - exp_labels: {job: relay, route: quiet, severity: critical}
            exp_annotations: {summary: Most requests on route quiet get no whole answer.}
      - {eval_time: 24m, alertname: RelayOutage}

  - name: errors and lost races blame their upstream, but a backup is not slow for losing a race that it began late
    interval: 1m
    input_series:
      - {series: 'relay_attempts_total{job="relay",upstream="main",outcome="failed"}', values: 0+30x30}
      - {series: 'relay_attempts_total{job="relay",upstream="main",outcome="cancelled",reason="overtaken"}', values: 0+10x30}
      - {series: 'relay_attempts_total{job="relay",upstream="main",outcome="completed"}', values: 0+60x30}
      - {series: 'relay_hedges_total{job="relay",upstream="main",result="lost"}', values: 0+0x30}
      - {series: 'relay_attempts_total{job="relay",upstream="backup",outcome="failed"}', values: 0+1x30}
      - {series: 'relay_attempts_total{job="relay",upstream="backup",outcome="cancelled",reason="overtaken"}', values: 0+9x30}
      - {series: 'relay_attempts_total{job="relay",upstream="backup",outcome="completed"}', values: 0+40x30}
      - {series: 'relay_hedges_total{job="relay",upstream="backup",result="lost"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: RelayUpstreamFailing}
      - {eval_time: 4m, alertname: RelayUpstreamSlow}
      - eval_time: 20m
        alertname: RelayUpstreamFailing
        exp_alerts:
          - exp_labels: {job: relay, upstream: main, severity: warning}
            exp_annotations: {summary: Upstream main fails 30% of its attempts.}
      - eval_time: 20m
        alertname: RelayUpstreamSlow
        exp_alerts:
          - exp_labels: {job: relay, upstream: main, severity: warning}
            exp_annotations: {summary: Upstream main is often overtaken by a backup that was asked later.}

  - name: a budget warns and then pages, and replicas do not add up
    interval: 1m
    input_series:
      - {series: 'relay_budget_usd{job="relay",instance="a",client="bot"}', values: 50x30}
      - {series: 'relay_budget_usd{job="relay",instance="b",client="bot"}', values: 50x30}
      - {series: 'relay_budget_spent_usd{job="relay",instance="a",client="bot"}', values: 0+2x30}
      - {series: 'relay_budget_spent_usd{job="relay",instance="b",client="bot"}', values: 0+2x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: RelayBudgetNearlySpent}
      - eval_time: 23m
        alertname: RelayBudgetNearlySpent
        exp_alerts:
          - exp_labels: {job: relay, client: bot, severity: warning}
            exp_annotations: {summary: Client bot has spent 92% of its budget.}
      - {eval_time: 23m, alertname: RelayBudgetSpent}
      - {eval_time: 26m, alertname: RelayBudgetNearlySpent}
      - eval_time: 26m
        alertname: RelayBudgetSpent
        exp_alerts:
          - exp_labels: {job: relay, client: bot, severity: critical}
            exp_annotations: {summary: "Client bot has spent its budget, and is refused."}
