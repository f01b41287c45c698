"""Who called a new operation from another service, as far as the usual propagation tells.

Anyone can send baggage or cause a link. So this is only ever a note on the `started` receipt: the run keeps its own
operation and its own deadline.
"""

import re
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry import context as otel

from otel_deadline._guard import contain
from otel_deadline._runtime.context import RUN
from otel_deadline._runtime.span import HANDOFF, OPERATION
from otel_deadline._runtime.values import Attributes

_IDS = {OPERATION: re.compile("[0-9a-f]{32}").fullmatch, HANDOFF: re.compile("[0-9a-f]{16}").fullmatch}


def ids_in_baggage(context: otel.Context) -> dict[str, str]:
    """The operation's and the handoff's IDs in the context's baggage, if they are well formed."""
    entries = baggage.get_all(context)
    ids = {name: value for name, fits in _IDS.items() if isinstance(value := entries.get(name), str) and fits(value)}
    return ids if OPERATION in ids else {}


def remote_caller() -> Attributes:
    """The `caller.*` attributes for an operation that begins here and now."""
    try:
        context = otel.get_current()
        if ids := ids_in_baggage(context):
            if ids[OPERATION] == _own_operation(context.get(RUN)):  # Left by a run of this process.
                return {}
            return {"caller.operation.id": ids[OPERATION], "caller.handoff.id": ids.get(HANDOFF)}
        for link in getattr(trace.get_current_span(context), "links", ()):
            if (linked := link.context).is_valid:
                return {"caller.trace.id": f"{linked.trace_id:032x}", "caller.span.id": f"{linked.span_id:016x}"}
    except Exception as error:
        contain("look for a run's caller", error)
    return {}


def _own_operation(entry: Any) -> str | None:
    """The operation of a context's entry, which is a run or an agent call in one."""
    return getattr(getattr(entry, "run", entry), "operation_id", None)
