# A Collector as a user might already have it: it edits attributes, samples, and has an extension of its own.
extensions:
  file_storage/theirs:
    directory: theirs
    create_directory: true

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:HTTP_ADDRESS}
      grpc:
        endpoint: ${env:GRPC_ADDRESS}

processors:
  attributes:
    actions:
      - { key: agent_run.execution.id, action: delete }
      - { key: edited, value: true, action: upsert }
  tail_sampling:
    decision_wait: 1s
    policies:
      - { name: chosen, type: boolean_attribute, boolean_attribute: { key: keep, value: true } }

exporters:
  otlp_http:
    endpoint: ${env:BACKEND_URL}
    sending_queue:
      storage: file_storage/theirs

service:
  extensions: [file_storage/theirs, file_storage/otel_deadline]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [attributes, tail_sampling]
      exporters: [otlp_http]
