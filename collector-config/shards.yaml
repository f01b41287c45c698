# Makes a Collector divide receipts between two shards, where otel-deadline.yaml alone would send them to one stage.
#
#   otelcol-contrib --config otel-deadline.yaml --config shards.yaml --config yours.yaml
#
# docs/scaling.md says how to split the store, and explains the variables.

receivers:
  # The queue that fed the one stage now ends here, so whatever waited in it during the split is divided too.
  otlp/otel_deadline_shards:
    protocols:
      http:
        endpoint: 127.0.0.1:${env:OTEL_DEADLINE_SHARDS_PORT:-4420}

# A filter drops what matches, so each names the digits that are not its shard's. A pulse has no ID, and passes both.
processors:
  filter/otel_deadline_0-7:
    trace_conditions:
      - IsMatch(span.attributes["agent_run.operation.id"], "(?i)[89a-f]$")
  filter/otel_deadline_8-f:
    trace_conditions:
      - IsMatch(span.attributes["agent_run.operation.id"], "[0-7]$")

exporters:
  otlp_http/otel_deadline:
    endpoint: http://127.0.0.1:${env:OTEL_DEADLINE_SHARDS_PORT:-4420}
    compression: none

  # Each has a queue of its own, so a shard that is down does not hold up the other. otel-deadline.yaml explains
  # the settings.
  otlp_http/otel_deadline_0-7: &shard
    endpoint: ${env:OTEL_DEADLINE_FIRST_SHARD_URL}
    headers:
      Authorization: &token Bearer ${env:OTEL_DEADLINE_WRITE_TOKEN:-unset}
      Otel-Deadline-Shard: "0-7"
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

  otlp_http/otel_deadline_8-f:
    <<: *shard
    endpoint: ${env:OTEL_DEADLINE_SECOND_SHARD_URL}
    headers:
      Authorization: *token
      Otel-Deadline-Shard: "8-f"

service:
  pipelines:
    traces/otel_deadline_0-7:
      receivers: [otlp/otel_deadline_shards]
      processors: [filter/otel_deadline_0-7]
      exporters: [otlp_http/otel_deadline_0-7]

    traces/otel_deadline_8-f:
      receivers: [otlp/otel_deadline_shards]
      processors: [filter/otel_deadline_8-f]
      exporters: [otlp_http/otel_deadline_8-f]
