"""Puts an agent call's stop cause on the framework's own spans for its agents."""

from opentelemetry.sdk.trace import Span

from otel_deadline._runtime.span import CAUSE


class AgentSpans:
    """Keeps the first span of a call, and any that is named after an agent."""

    def __init__(self) -> None:
        self._first: Span | None = None
        self._by_agent: dict[str, Span] = {}

    def note(self, span: Span, active_agent: str) -> None:
        if self._first is None:
            self._first = span
        elif span.name.removeprefix("invoke_agent ") == active_agent:
            self._by_agent[active_agent] = span

    def stamp(self, cause: str, agent: str, *, ends_call: bool) -> None:
        for span in (self._first if ends_call else None, self._by_agent.get(agent)):
            if span and span.is_recording():
                span.set_attribute(CAUSE, cause)
