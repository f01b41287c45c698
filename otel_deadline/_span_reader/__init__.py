"""Watches agents through their spans, as those start and end. docs/agent-spans.md describes what users get.

- `first_look` turns away the spans that are plainly no agent's.
- `reader` follows the tree of open spans, and decides who watches each part of it.
- `agents` turns the span of an agent or a workflow into a run, and gives way if an adapter begins inside it.
- `calls` turns model, tool and node spans into that run's steps and progress.

What a single span says is worked out in `otel_deadline.spans`. Nothing here refuses a call or changes a context, and
content is only digested.
"""

from otel_deadline._span_reader.reader import SpanReader

__all__ = ["SpanReader"]
