# A whole Collector that feeds the stage from the topic. Run several: they share the partitions.
#
#   otelcol-contrib --config kafka/consumer.yaml
#
# An offset is committed only after the stage has acknowledged its record. Add no queue and no batch processor:
# either would answer for the stage.

receivers:
  kafka:
    brokers: ["${env:OTEL_DEADLINE_KAFKA_BROKER}"]
    traces:
      topics: ["${env:OTEL_DEADLINE_KAFKA_TOPIC:-otel-deadline}"]
    group_id: ${env:OTEL_DEADLINE_KAFKA_GROUP:-otel-deadline}
    initial_offset: earliest
    message_marking:
      after: true
      on_error: false
      on_permanent_error: false # a refused record stops the partition, and is not skipped
    error_backoff:
      enabled: true
      initial_interval: 250ms
      max_interval: 5s
      multiplier: 1.5
      randomization_factor: 0.5
      max_elapsed_time: 0

exporters:
  otlp_http:
    endpoint: ${env:OTEL_DEADLINE_STAGE_URL:-http://127.0.0.1:4418}
    headers:
      Authorization: Bearer ${env:OTEL_DEADLINE_WRITE_TOKEN:-unset}
      User-Agent: otelcol # the stage answers a Collector's wrong settings with 503, which is retried and not dropped
    timeout: 10s
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false # the receiver retries

service:
  pipelines:
    traces:
      receivers: [kafka]
      exporters: [otlp_http]
