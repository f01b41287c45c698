"""A run's own span, its baggage, and the stamp that it puts on other spans."""

from typing import Any

from opentelemetry import baggage, trace
from opentelemetry import context as otel

from otel_deadline._guard import contain
from otel_deadline._runtime.backend import Backend
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.context import RUN, SPAN, ContextEntry
from otel_deadline._runtime.values import rfc3339
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import FAILURES, PREFIX, SECOND

OPERATION = PREFIX + "operation.id"
HANDOFF = PREFIX + "handoff.id"
DEADLINE = PREFIX + "deadline"
REMAINING = PREFIX + "budget.remaining"
FINGERPRINT = PREFIX + "progress.fingerprint"
CAUSE = PREFIX + "stop.cause"
ADOPT = otel.create_key("otel_deadline.adopt")
"""Set in the context, it makes a run that begins take the current span for its own, and open none."""
_NO_RUN = ContextEntry()


class RunSpan:
    is_adopted = False
    """Whether the run was made from a framework's span."""

    def __init__(self, unit: UnitContext, clock: Clock) -> None:
        self.deadline = unit.deadline
        self.now = clock.now
        self._unit = unit
        self._span: trace.Span | None = None
        self.span_context = trace.INVALID_SPAN_CONTEXT
        """The span under which the run's receipts go: its own or, if it has none, the one around it."""
        self.stamp: dict[str, Any] = {OPERATION: unit.operation}
        """The attributes that each span in the run gets. Other threads read it, so replace it to add a key."""
        if unit.handoff:
            self.stamp[HANDOFF] = unit.handoff
        if unit.deadline is not None:
            self.stamp[DEADLINE], self.stamp[REMAINING] = rfc3339(unit.deadline), 0.0

    def stamp_now(self) -> dict[str, Any]:
        stamp = self.stamp
        if self.deadline is not None:
            left = self.deadline - self.now()
            stamp[REMAINING] = left / SECOND if left > 0 else 0.0
        return stamp

    def start(self, backend: Backend, link: tuple[int, int] | None, new_trace: bool) -> None:
        context = otel.get_current()
        if context.get(ADOPT):
            self.span_context, self.is_adopted = trace.get_current_span(context).get_span_context(), True
            return
        # The span gets its own stamp below. Hide the outer run, or the processor would overwrite that.
        parent = otel.Context({**context, RUN: _NO_RUN})
        try:
            around = trace.get_current_span(context).get_span_context()
            if not new_trace:
                self.span_context = around
            span = backend.tracer().start_span(
                self._unit.task,
                trace.set_span_in_context(trace.INVALID_SPAN, parent) if new_trace else parent,
                attributes=self.stamp_now().copy(),
                links=[trace.Link(trace.SpanContext(*link, is_remote=not new_trace))] if link else (),
                record_exception=False,
                set_status_on_exception=False,
            )
            # A no-op tracer returns an invalid span, or the current one. Keep the current span in that case.
            if (own := span.get_span_context()).is_valid and own.span_id != around.span_id:
                self._span, self.span_context = span, own
        except Exception as error:  # Up to opentelemetry-sdk 1.45, any processor's fault comes out here.
            contain("start a run's span", error)

    def context_for(self, run: object) -> otel.Context:
        """The context in which `run` and its span are current.

        Baggage gets the two IDs and nothing else, because instrumented clients send it to third parties.
        """
        context = baggage.set_baggage(OPERATION, self._unit.operation, otel.get_current())
        if self._unit.handoff:
            context = baggage.set_baggage(HANDOFF, self._unit.handoff, context)
        elif baggage.get_baggage(HANDOFF, context):
            context = baggage.remove_baggage(HANDOFF, context)
        return otel.Context({**context, RUN: run} if self._span is None else {**context, RUN: run, SPAN: self._span})

    def end(self, stop: Stop, error: BaseException | None) -> None:
        """The exception's class is named; its text and traceback stay in the process."""
        try:
            if (span := self._span) is not None and span.is_recording():
                # The attribute limit may have evicted the stamp, or a baggage processor overwritten it.
                has = attributes.copy() if (attributes := getattr(span, "attributes", None)) is not None else {}
                for name, value in self.stamp_now().items():
                    if has.get(name) != value:
                        span.set_attribute(name, value)
                span.set_attribute(CAUSE, stop.cause)
                if stop.cause in FAILURES or stop.cause == "timeout":
                    span.set_attribute("error.type", stop.cause if error is None else type(error).__qualname__)
                    span.set_status(trace.StatusCode.ERROR)
                span.end()
        except Exception as fault:
            contain("end a run's span", fault)
