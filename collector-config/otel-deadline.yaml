# Adds otel-deadline to a Collector that has a receiver named `otlp`. It changes none of your components or pipelines.
#
#   otelcol-contrib --config otel-deadline.yaml --config yours.yaml
#
# Name this file first. Lists do not merge, so if yours sets service::extensions, add file_storage/otel_deadline there;
# until you do, the Collector refuses to start. In the other order, this file would silently replace your list.
# docs/deployment.md explains the variables.

extensions:
  file_storage/otel_deadline:
    directory: &queue ${env:OTEL_DEADLINE_QUEUE_DIRECTORY:-/var/lib/otelcol/otel-deadline}
    create_directory: true
    fsync: true # the SDK drops a receipt from its spool once the Collector has acknowledged it
    compaction:
      directory: *queue
      on_rebound: true
      cleanup_on_start: true

receivers:
  # Where the stage's --export points. It is apart from yours, so that no sampler sees the verdict spans
  # and the stage's pulse stays out of your traces.
  otlp/otel_deadline:
    protocols:
      http:
        endpoint: ${env:OTEL_DEADLINE_RETURN_ADDRESS:-127.0.0.1:4419}

# A filter drops what matches.
processors:
  filter/otel_deadline_receipts:
    trace_conditions:
      - scope.name != "otel_deadline"
  filter/otel_deadline_pulse:
    trace_conditions:
      - scope.name != "otel_deadline" or span.name != "agent_run.pulse"
  filter/otel_deadline_verdicts:
    trace_conditions:
      - scope.name != "otel_deadline.stage"

exporters:
  otlp_http/otel_deadline:
    endpoint: ${env:OTEL_DEADLINE_STAGE_URL:-http://127.0.0.1:4418}
    headers:
      Authorization: Bearer ${env:OTEL_DEADLINE_WRITE_TOKEN:-unset}
      User-Agent: otelcol # the stage answers a Collector's wrong settings with 503, which is retried and not dropped
    timeout: 10s
    retry_on_failure: &never_give_up
      initial_interval: 1s
      max_interval: 5s # 7.5 s with jitter; with the timeout, it must stay under the stage's --retry-pause
      max_elapsed_time: 0 # the default drops the data after 300 s, even from a persistent queue
    sending_queue: &on_disk
      storage: file_storage/otel_deadline
      sizer: bytes
      queue_size: 1073741824
      batch:
        sizer: items
        min_size: 500
        max_size: 2000
        flush_timeout: 100ms

  otlp_http/otel_deadline_verdicts:
    endpoint: ${env:OTEL_DEADLINE_TRACE_BACKEND_URL}
    retry_on_failure: *never_give_up
    sending_queue: *on_disk

  prometheus/otel_deadline:
    endpoint: ${env:OTEL_DEADLINE_METRICS_ADDRESS:-127.0.0.1:8889}
    without_scope_info: true
    metric_expiration: 1m # how long a dead stage's last values are served; keep it over its --export-interval

service:
  extensions: [file_storage/otel_deadline]
  pipelines:
    # Naming your receiver here copies its data before any processor of yours samples or edits it. A request
    # without receipts ends at the filter, so neither a slow disk nor a full queue can hold it up.
    traces/otel_deadline_receipts:
      receivers: [otlp]
      processors: [filter/otel_deadline_receipts]
      exporters: [otlp_http/otel_deadline]

    # The pulse queues behind the receipts, so its return tells the stage that they have arrived.
    traces/otel_deadline_pulse:
      receivers: [otlp/otel_deadline]
      processors: [filter/otel_deadline_pulse]
      exporters: [otlp_http/otel_deadline]

    traces/otel_deadline_verdicts:
      receivers: [otlp/otel_deadline]
      processors: [filter/otel_deadline_verdicts]
      exporters: [otlp_http/otel_deadline_verdicts]

    metrics/otel_deadline:
      receivers: [otlp/otel_deadline]
      exporters: [prometheus/otel_deadline]
