# Sends agent spans, and no others, to a stage that runs with --read-spans. It needs a receiver named `otlp`, and changes
# none of your components or pipelines. It works alone, or beside otel-deadline.yaml:
#
#   otelcol-contrib --config read-spans.yaml --config yours.yaml
#
# These spans may hold prompts, so their queue is in memory and never on disk. docs/agent-spans.md has more.

processors:
  # A filter drops what matches: here, a span with neither the attributes nor the name that mark an agent's.
  filter/otel_deadline_agent_spans:
    error_mode: ignore
    trace_conditions:
      - >-
        span.attributes["gen_ai.operation.name"] == nil and
        span.attributes["openinference.span.kind"] == nil and
        span.attributes["traceloop.span.kind"] == nil and
        span.attributes["llm.request.type"] == nil and
        span.attributes["ai.operationId"] == nil and
        not IsMatch(span.name, "^(invoke_(agent|workflow|graph|swarm)|execute_tool) ") and
        not (IsMatch(span.name, "^(chat|generate_content|text_completion) ") and IsMatch(span.attributes, "gen_ai[.]"))

exporters:
  otlp_http/otel_deadline_agent_spans:
    endpoint: ${env:OTEL_DEADLINE_STAGE_URL:-http://127.0.0.1:4418}
    headers:
      Authorization: Bearer ${env:OTEL_DEADLINE_WRITE_TOKEN:-unset}
      User-Agent: otelcol # the stage answers a Collector's wrong settings with 503, which is retried and not dropped
    timeout: 10s
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
    sending_queue:
      sizer: bytes
      queue_size: 268435456
      batch:
        sizer: bytes
        min_size: 1048576
        max_size: 16777216
        flush_timeout: 200ms

service:
  pipelines:
    # Naming your receiver here copies its data before any processor of yours samples or edits it.
    traces/otel_deadline_agent_spans:
      receivers: [otlp]
      processors: [filter/otel_deadline_agent_spans]
      exporters: [otlp_http/otel_deadline_agent_spans]
