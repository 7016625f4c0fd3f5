# One group, so that the alerts read the rates of the same evaluation.
groups:
  - name: relay
    rules:
      - record: job_upstream_outcome:relay_attempts:increase10m
        expr: sum by (job, upstream, outcome) (increase(relay_attempts_total[10m]))
      - record: job_outcome:relay_requests:increase10m
        expr: sum by (job, outcome) (increase(relay_requests_total{outcome!="rejected"}[10m]))
      - record: job_upstream:relay_attempts_truncated:ratio10m
        expr: |
          sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m{outcome="truncated"})
            / (sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m) > 0)
      - record: job_outcome:relay_requests:ratio10m
        expr: |
          job_outcome:relay_requests:increase10m
            / on (job) group_left () (sum by (job) (job_outcome:relay_requests:increase10m) > 0)

      # Each share also needs five cases, so that one cut on a quiet relay wakes nobody.
      - alert: RelayUpstreamTruncating
        expr: |
          job_upstream:relay_attempts_truncated:ratio10m > 0.05
            and on (job, upstream) job_upstream_outcome:relay_attempts:increase10m{outcome="truncated"} >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Upstream {{ $labels.upstream }} cuts {{ $value | humanizePercentage }} of its answers."
      - alert: RelayClientsSeeTruncation
        expr: |
          job_outcome:relay_requests:ratio10m{outcome="truncated"} > 0.01
            and job_outcome:relay_requests:increase10m >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a cut that the relay could not recover."
      - alert: RelayClientsSeeFailures
        expr: |
          job_outcome:relay_requests:ratio10m{outcome="failed"} > 0.05
            and job_outcome:relay_requests:increase10m >= 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in an error."
      - alert: RelayUpstreamUnreachable
        expr: |
          sum by (job, upstream) (increase(relay_attempts_total{reason="upstream_unreachable"}[10m])) >= 5
            > 0.5 * sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most attempts on upstream {{ $labels.upstream }} get no HTTP response."
      - alert: RelayUpstreamFailing
        expr: |
          sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m{outcome="failed"})
            / sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m) > 0.25
            and on (job, upstream) job_upstream_outcome:relay_attempts:increase10m{outcome="failed"} >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Upstream {{ $labels.upstream }} fails {{ $value | humanizePercentage }} of its attempts."
      # By route and over two minutes, so that neither busier routes nor the time before an outage can hide it.
      - alert: RelayOutage
        expr: |
          sum by (job, route) (increase(relay_requests_total{outcome=~"failed|truncated"}[2m])) >= 5
            > 0.5 * sum by (job, route) (increase(relay_requests_total{outcome!~"rejected|cancelled"}[2m]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Most requests on route {{ $labels.route }} get no whole answer."
      - alert: RelayUpstreamSlow
        expr: |
          sum by (job, upstream) (increase(relay_attempts_total{reason="overtaken"}[10m]))
            - sum by (job, upstream) (increase(relay_hedges_total{result="lost"}[10m])) >= 5
            > 0.05 * sum by (job, upstream) (job_upstream_outcome:relay_attempts:increase10m)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Upstream {{ $labels.upstream }} is often overtaken by a backup that was asked later."

      # Every replica reports what all have spent, so these take the highest and not the sum.
      - record: job_client:relay_budget_spent:ratio
        expr: max by (job, client) (relay_budget_spent_usd) / max by (job, client) (relay_budget_usd)
      - alert: RelayBudgetNearlySpent
        expr: job_client:relay_budget_spent:ratio >= 0.9 < 1
        labels: {severity: warning}
        annotations:
          summary: "Client {{ $labels.client }} has spent {{ $value | humanizePercentage }} of its budget."
      - alert: RelayBudgetSpent
        expr: job_client:relay_budget_spent:ratio >= 1
        labels: {severity: critical}
        annotations:
          summary: "Client {{ $labels.client }} has spent its budget, and is refused."

      - alert: RelayDown
        expr: up{job="relay"} == 0 or absent(up{job="relay"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'Prometheus cannot scrape {{ or $labels.instance "any relay" }}.'
      - alert: RelayOverloaded
        expr: |
          sum by (job, instance, reason) (
            increase(relay_requests_total{reason=~"too_many_open_requests|too_many_held_bytes"}[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses requests: {{ $labels.reason }}."
      - alert: RelayInternalErrors
        expr: sum by (job, instance) (increase(relay_requests_total{reason="relay_error"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hit an internal error. Its log has the details."
      - alert: RelayLedgerDown
        expr: relay_ledger_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its ledger. Rows wait in memory."
      - alert: RelayLedgerDroppingRows
        expr: increase(relay_ledger_dropped_rows_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops request rows: {{ $labels.cause }}."
      - alert: RelayConfigRefused
        expr: increase(relay_config_reloads_total{result="refused"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new configuration, and would not start with it."
