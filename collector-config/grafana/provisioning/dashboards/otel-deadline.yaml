apiVersion: 1
providers:
  - name: otel-deadline
    type: file
    options:
      path: /etc/grafana/dashboards
