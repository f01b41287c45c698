# The whole path on one machine, published on loopback only. docs/deployment.md says how to make the two tokens.
name: otel-deadline

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  collector:
    <<: *service
    image: otel/opentelemetry-collector-contrib:0.165.0
    user: "10001:10001"
    command: [--config=/etc/otelcol/otel-deadline.yaml, --config=/etc/otelcol/base.yaml]
    environment:
      OTLP_GRPC_ADDRESS: 0.0.0.0:4317
      OTLP_HTTP_ADDRESS: 0.0.0.0:4318
      OTEL_DEADLINE_RETURN_ADDRESS: 0.0.0.0:4419
      OTEL_DEADLINE_METRICS_ADDRESS: 0.0.0.0:8889
      OTEL_DEADLINE_STAGE_URL: http://stage:4318
      OTEL_DEADLINE_TRACE_BACKEND_URL: http://jaeger:4318
      OTEL_DEADLINE_QUEUE_DIRECTORY: /queue
      OTEL_DEADLINE_WRITE_TOKEN: &write-token ${OTEL_DEADLINE_WRITE_TOKEN:?set it in .env, beside this file}
    volumes:
      - ./otel-deadline.yaml:/etc/otelcol/otel-deadline.yaml:ro
      - ./base.yaml:/etc/otelcol/base.yaml:ro
      - queue:/queue
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      queue-owner:
        condition: service_completed_successfully

  # A new volume belongs to root, and the Collector's image has no shell with which to change that.
  queue-owner:
    image: busybox:1.37
    command: [chown, "10001:10001", /queue]
    network_mode: none
    volumes:
      - queue:/queue

  stage:
    <<: *service
    build:
      context: ..
      dockerfile: processor/Dockerfile
    environment:
      OTEL_DEADLINE_EXPORT: http://collector:4419
      OTEL_DEADLINE_TRACE_URL: http://localhost:16686/trace/{trace_id}
      OTEL_DEADLINE_PUBLIC_URL: http://localhost:4418
      OTEL_DEADLINE_NOTIFY: ${OTEL_DEADLINE_NOTIFY:-}
      OTEL_DEADLINE_ALERTMANAGER: ${OTEL_DEADLINE_ALERTMANAGER:-}
      OTEL_DEADLINE_WRITE_TOKEN: *write-token
      OTEL_DEADLINE_READ_TOKEN: ${OTEL_DEADLINE_READ_TOKEN:?set it in .env, beside this file}
    volumes:
      - stage:/data
    ports: ["127.0.0.1:4418:4318"]

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/jaeger/jaeger.yaml]
    volumes:
      - ./jaeger:/etc/jaeger:ro
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *service
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/otel-deadline.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/otel-deadline.json:/etc/grafana/dashboards/otel-deadline.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  queue:
  stage:
  prometheus:
