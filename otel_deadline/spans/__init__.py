"""Reads agent spans as calls: the OpenTelemetry GenAI conventions, OpenInference, OpenLLMetry and the Vercel AI SDK.

Everything here is a pure function of a `SpanView`, so the same mapping serves live spans in the agent's process and
finished ones at the stage. No function raises on odd attributes: what cannot be read counts as absent.

1. `may_be_agent_span` and `has_agent_keys` turn away the other spans of a host cheaply.
2. `role_of` says whether a span is a workflow, an agent, a tool or a model call.
3. `read` gives its `Call`. A live span says more as it goes, so read it again when it ends.
4. `how_it_ended` gives an agent's ending from its own span and its last model call.

Names, error classes and endings may leave the process. Inputs, outputs and `raw_name` are content: only digest them.
"""

from otel_deadline.spans.calls import Call, how_it_ended, merge_models, read, task_name
from otel_deadline.spans.keys import EVENT_NAMES, MARKER_KEYS, is_needed
from otel_deadline.spans.messages import ToolResult, tool_results_in
from otel_deadline.spans.names import members_of
from otel_deadline.spans.roles import NAME_PREFIXES, SCOPE_PREFIXES, Role, has_agent_keys, may_be_agent_span, role_of
from otel_deadline.spans.view import Missing, SpanView, view_of

__all__ = [
    "EVENT_NAMES",
    "MARKER_KEYS",
    "NAME_PREFIXES",
    "SCOPE_PREFIXES",
    "Call",
    "Missing",
    "Role",
    "SpanView",
    "ToolResult",
    "has_agent_keys",
    "how_it_ended",
    "is_needed",
    "may_be_agent_span",
    "members_of",
    "merge_models",
    "read",
    "role_of",
    "task_name",
    "tool_results_in",
    "view_of",
]
