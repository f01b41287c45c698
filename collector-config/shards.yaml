# Makes a Collector divide receipts between two shards, where otel-deadline.yaml alone would send them to one stage.
#
#   otelcol-contrib --config otel-deadline.yaml --config shards.yaml --config yours.yaml
#
# IDs that end in 0-7 go to OTEL_DEADLINE_STAGE_URL, and 8-f to OTEL_DEADLINE_SECOND_STAGE_URL. docs/scaling.md says
# how to split the store.

# A filter drops what matches, so each names the digits that are not its shard's.
processors:
  filter/otel_deadline_first:
    trace_conditions:
      - IsMatch(span.attributes["agent_run.operation.id"], "(?i)[89a-f]$")
  filter/otel_deadline_second:
    trace_conditions:
      - IsMatch(span.attributes["agent_run.operation.id"], "[0-7]$")

exporters:
  # A queue of its own, so that a shard that is down does not hold up the other. otel-deadline.yaml explains the settings.
  otlp_http/otel_deadline_second:
    endpoint: ${env:OTEL_DEADLINE_SECOND_STAGE_URL}
    headers:
      Authorization: Bearer ${env:OTEL_DEADLINE_WRITE_TOKEN:-unset}
    timeout: 10s
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage/otel_deadline
      sizer: bytes
      queue_size: 1073741824
      batch:
        sizer: items
        min_size: 500
        max_size: 2000
        flush_timeout: 100ms

service:
  pipelines:
    traces/otel_deadline_receipts:
      processors: [filter/otel_deadline_receipts, filter/otel_deadline_first]

    traces/otel_deadline_receipts_second:
      receivers: [otlp]
      processors: [filter/otel_deadline_receipts, filter/otel_deadline_second]
      exporters: [otlp_http/otel_deadline_second]

    # Every pulse goes through both queues, so each shard's timers wait for its own backlog.
    traces/otel_deadline_pulse:
      exporters: [otlp_http/otel_deadline, otlp_http/otel_deadline_second]
