# The relay as a sidecar, with Prometheus and Grafana. See docs/deployment.md.
name: relay

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-relay-image: &relay-image
  <<: *confined
  build: ..
  read_only: true
  tmpfs: [/tmp]

services:
  relay:
    <<: *relay-image
    command: [--config, /etc/relay/relay.yaml]
    environment:
      RELAY_ADMIN_KEY: ${RELAY_ADMIN_KEY:?choose a key for the status page}
      RELAY_UPSTREAM: ${RELAY_UPSTREAM:-}
      TMPDIR: /var/lib/relay  # uploads wait there, since /tmp is memory
      OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    volumes:
      - ./relay.yaml:/etc/relay/relay.yaml:ro
      - ledger:/var/lib/relay
    ports: ["127.0.0.1:8787:8787"]
    stop_grace_period: 35s  # drain_timeout, then up to 6 s to close connections and write the last rows
    restart: unless-stopped

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?choose a password for the Grafana user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/relay.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/relay.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/relay.yaml:ro
      - ./grafana/relay.json:/etc/grafana/dashboards/relay.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

  demo-faults:
    <<: *relay-image
    profiles: [demo]
    entrypoint: [relay, faults, --host, 0.0.0.0, --port, "8787"]  # the port that the image's health check asks

  # A relay of its own, so that made-up traffic stays out of the real ledger.
  demo-relay:
    <<: *relay-image
    profiles: [demo]
    command: [--config, /etc/relay/relay.yaml]
    environment:
      RELAY_ADMIN_KEY: ${RELAY_ADMIN_KEY:?choose a key for the status page}
      RELAY_UPSTREAM: http://demo-faults:8787/v1
    volumes:
      - ./demo/relay.yaml:/etc/relay/relay.yaml:ro
    ports: ["127.0.0.1:8789:8787"]
    depends_on:
      demo-faults: {condition: service_healthy}
    stop_grace_period: 15s

  demo-traffic:
    <<: *relay-image
    profiles: [demo]
    entrypoint: [python, /demo/traffic.py, "http://demo-relay:8787/v1", --seconds, "${DEMO_SECONDS:-900}"]
    init: true  # as process 1, Python would ignore SIGTERM
    healthcheck: {disable: true}
    volumes:
      - ./demo/traffic.py:/demo/traffic.py:ro
    depends_on:
      demo-relay: {condition: service_healthy}

volumes:
  ledger:
  prometheus:
  grafana:
