global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: relay
    static_configs:
      - targets: ["relay:8787"]
  # Down unless the demo profile runs, which raises no alert.
  - job_name: relay-demo
    static_configs:
      - targets: ["demo-relay:8787"]
