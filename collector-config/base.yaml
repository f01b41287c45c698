# A plain Collector for otel-deadline.yaml to merge into, if you have none. compose.yaml uses it.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-127.0.0.1:4318}

exporters:
  otlp_http:
    endpoint: ${env:OTEL_DEADLINE_TRACE_BACKEND_URL}
    sending_queue:
      queue_size: 100000 # spans
      sizer: items
      batch: {}

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http]
