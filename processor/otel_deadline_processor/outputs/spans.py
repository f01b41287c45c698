"""The spans that the stage writes: one for each transition, and its probes."""

import hashlib
import os
from importlib.metadata import version
from typing import Final

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from otel_deadline.contract.vocabulary import PREFIX, SCOPE
from otel_deadline.judge import VERDICTS, next_action
from otel_deadline_processor.store.records import Announcement

STAGE_SCOPE: Final = InstrumentationScope(f"{SCOPE}.stage", version("otel-deadline"))

_SAMPLED: Final = TraceFlags(TraceFlags.SAMPLED)


def verdict_span(announcement: Announcement, resource: Resource) -> ReadableSpan:
    """The span for a transition. Its ID depends only on the transition, so a second delivery has the same ID."""
    row = announcement.row
    findings = row.findings.split()
    facts: dict[str, AttributeValue | None] = {
        "operation.id": row.operation,
        "handoff.id": row.handoff or None,
        "service": row.service or None,
        "service.version": row.version or None,
        "service.environment": row.environment or None,
        "service.instance": row.instance or None,
        "worker.service": row.worker_service or None,
        "task": row.task,
        "ref": row.ref,
        "resolved": row.resolved_at is not None or None,
        "verdict": row.verdict,
        "verdict.previous": announcement.previous,
        "reason": row.reason,
        "explanation": announcement.explanation,
        "next_action": next_action(row.verdict, row.reason, findings),
        "findings": findings or None,
        # Jaeger searches by exact value, so each finding also stands alone.
        **{f"finding.{finding}": True for finding in findings},
    }
    parent, other_side = _place(announcement.context), _place(announcement.other_side)
    span_id = hashlib.blake2b(f"{row.operation} {announcement.number} {announcement.at}".encode(), digest_size=8)
    return ReadableSpan(
        f"{PREFIX}verdict {row.verdict}",
        _context(parent.trace_id if parent else int(row.operation, 16) or 1, int.from_bytes(span_id.digest())),
        parent,
        resource,
        {PREFIX + name: value for name, value in facts.items() if value is not None},
        links=[Link(other_side)] if other_side else (),
        status=Status(StatusCode.ERROR, f"{row.verdict}/{row.reason}") if _is_bad(row.verdict) else Status(),
        start_time=announcement.at,
        end_time=announcement.at,
        instrumentation_scope=STAGE_SCOPE,
    )


def probe_span(now: int, resource: Resource) -> ReadableSpan:
    """A probe sent at `now`. It has the receipts' scope, so that a Collector routes it with them."""
    context = _context(int.from_bytes(os.urandom(16)), int.from_bytes(os.urandom(8)))
    scope = InstrumentationScope(SCOPE)
    return ReadableSpan(
        f"{PREFIX}pulse", context, resource=resource, start_time=now, end_time=now, instrumentation_scope=scope
    )


def _is_bad(verdict: str) -> bool:
    return VERDICTS[verdict].page or verdict == "failed"


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=_SAMPLED)


def _place(context: bytes) -> SpanContext | None:
    """From a receipt's `context`, the span under which it was written, or its own span if it had no parent."""
    found = _context(int.from_bytes(context[:16]), int.from_bytes(context[24:32]) or int.from_bytes(context[16:24]))
    return found if found.is_valid else None
