global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: otel-deadline
    honor_labels: true # keeps each replica's own `instance`
    static_configs:
      - targets: [collector:8889]
