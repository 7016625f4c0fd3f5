apiVersion: 1
providers:
  - name: relay
    type: file
    options:
      path: /etc/grafana/dashboards
