# Makes a Collector write receipts to Kafka, where otel-deadline.yaml alone would send them to the stage.
#
#   otelcol-contrib --config otel-deadline.yaml --config kafka/edge.yaml --config yours.yaml
#
# consumer.yaml reads the topic. docs/scaling.md explains the variables.

exporters:
  kafka/otel_deadline:
    brokers: &brokers ["${env:OTEL_DEADLINE_KAFKA_BROKER}"]
    traces: &topic
      topic: ${env:OTEL_DEADLINE_KAFKA_TOPIC:-otel-deadline}
    record_partitioner:
      round_robin: {} # any replica takes any receipt, so nothing needs a key
    producer: &producer
      required_acks: all # the default loses what a failed leader had not passed on
      compression: zstd
      allow_auto_topic_creation: false # a misspelt topic makes receipts wait, and not go astray
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
      max_elapsed_time: 0 # the default drops the data after 300 s
    sending_queue:
      storage: file_storage/otel_deadline
      sizer: bytes
      queue_size: 1073741824
      batch:
        sizer: bytes
        min_size: 200000
        max_size: 900000 # a record over 1,000,000 bytes would be dropped
        flush_timeout: 100ms

  # The stage's pulse visits the partitions in turn, and queues there behind the receipts. So whichever partition lags,
  # a pulse goes missing and the timers wait. The round takes a second a partition: add that to the stage's --lateness.
  kafka/otel_deadline_pulse:
    brokers: *brokers
    traces: *topic
    record_partitioner:
      round_robin: {}
    producer: *producer
    # The stage must hear that Kafka is down: it then gives every edge time to empty its queue.
    timeout: 1s
    retry_on_failure:
      enabled: false
    sending_queue:
      enabled: false

service:
  pipelines:
    traces/otel_deadline_receipts:
      exporters: [kafka/otel_deadline]
    traces/otel_deadline_pulse:
      exporters: [kafka/otel_deadline_pulse]
