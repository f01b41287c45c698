"""Who called a new operation from another service, as far as the usual propagation tells.

Anyone can send baggage or cause a link. So this is only ever a note on the `started` receipt: the run keeps its own
operation and its own deadline.
"""

import re
from collections import OrderedDict
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry import context as otel

from otel_deadline._guard import contain
from otel_deadline._runtime.context import RUN
from otel_deadline._runtime.span import HANDOFF, OPERATION
from otel_deadline._runtime.values import Attributes

_IDS = {OPERATION: re.compile("[0-9a-f]{32}").fullmatch, HANDOFF: re.compile("[0-9a-f]{16}").fullmatch}
_MOST_REMEMBERED = 2048
_remembered: OrderedDict[tuple[int, int], dict[str, str]] = OrderedDict()
"""By trace ID and span ID, where 0 stands for any span."""


def ids_in_baggage(context: otel.Context) -> dict[str, str]:
    """The operation's and the handoff's IDs in the context's baggage, if they are well formed."""
    entries = baggage.get_all(context)
    ids = {name: value for name, fits in _IDS.items() if isinstance(value := entries.get(name), str) and fits(value)}
    return ids if OPERATION in ids else {}


def remember_caller(span: trace.Span, ids: dict[str, str]) -> None:
    """Keep the IDs from baggage that came with `span`'s parent but is not in the current context, as in an MCP server.

    They are kept for the span and for its trace. A trace with several callers keeps only what they agree on.
    """
    trace_id, span_id = span.get_span_context()[:2]
    earlier = _remembered.get((trace_id, 0), ids)
    _remembered[trace_id, span_id] = ids
    _remembered[trace_id, 0] = dict(earlier.items() & ids.items())
    while len(_remembered) > _MOST_REMEMBERED:
        _remembered.popitem(last=False)


def remote_caller() -> Attributes:
    """The `caller.*` attributes for an operation that begins here and now."""
    try:
        context = otel.get_current()
        span = trace.get_current_span(context)
        trace_id, span_id = span.get_span_context()[:2]
        ids = ids_in_baggage(context) or _remembered.get((trace_id, span_id)) or _remembered.get((trace_id, 0), {})
        if OPERATION in ids:
            if ids[OPERATION] == _own_operation(context.get(RUN)):  # Left by a run of this process.
                return {}
            return {"caller.operation.id": ids[OPERATION], "caller.handoff.id": ids.get(HANDOFF)}
        for link in getattr(span, "links", ()):
            if (linked := link.context).is_valid:
                return {"caller.trace.id": f"{linked.trace_id:032x}", "caller.span.id": f"{linked.span_id:016x}"}
    except Exception as error:
        contain("look for a run's caller", error)
    return {}


def _own_operation(entry: Any) -> str | None:
    """The operation of a context's entry, which is a run or an agent call in one."""
    return getattr(getattr(entry, "run", entry), "operation_id", None)
