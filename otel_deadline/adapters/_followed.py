"""An agent call for frameworks whose hooks are global, and so have to find the call that they are fired in."""

from contextvars import ContextVar
from typing import Any, Self

from otel_deadline import BudgetExhausted
from otel_deadline.adapters._replies import broken
from otel_deadline.contract.endings import ending_of_error, ending_of_reason
from otel_deadline.integration import AgentCall, ModelCall, Stop, contained, stop_shown_by

_innermost: "ContextVar[FollowedCall | None]" = ContextVar("otel_deadline.followed", default=None)


class FollowedCall(AgentCall):
    """An agent call that `current` finds inside its block, and whose ending takes the last reply into account."""

    request: ModelCall | None = None
    """The last request to the model."""
    refusal: BudgetExhausted | None = None
    """The refusal of a tool that the framework has swallowed. `ask` raises it again."""

    @classmethod
    def current(cls) -> Self | None:
        """The innermost call, if it is open and of this class."""
        call = _innermost.get()
        return call if isinstance(call, cls) and call.is_open else None

    def __enter__(self) -> Self:
        super().__enter__()
        self._outer_call = _innermost.get()
        _innermost.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _innermost.get() is self:  # It is not if a stream that was left early is collected in another context.
            _innermost.set(self._outer_call)
        super().__exit__(kind, error, traceback)

    def ask(self, model: object) -> ModelCall:
        """Begin a request to the model that has this name. Raises `BudgetExhausted` if the agent may not go on."""
        if self.refusal:
            raise self.refusal
        self.request = self.begin_model(model if isinstance(model, str) else None)
        return self.request

    def explain(self, error: BaseException | None) -> Stop | None:
        if error is None:
            return super().explain(None) or broken(ending_of_reason(self.request and self.request.finish_reason))
        if isinstance(error.__cause__, BudgetExhausted):
            return stop_shown_by(error.__cause__)
        return None if self.is_tool_error(error) else broken(ending_of_error(error))


def _field(value: Any, *names: str) -> Any:
    """The first of these keys or attributes that is set."""
    found = (value.get(name) if isinstance(value, dict) else getattr(value, name, None) for name in names)
    return next(filter(None, found), None)


@contained
def read_usage(request: ModelCall, usage: object) -> None:
    """Take the token counts from a mapping or an object, under any of their usual names."""
    if usage:
        request.input_tokens = _field(usage, "input_tokens", "prompt_tokens", "input_token_count", "prompt_token_count")
        request.output_tokens = _field(
            usage, "output_tokens", "completion_tokens", "output_token_count", "candidates_token_count"
        )


@contained
def read_raw_reply(request: ModelCall, raw: object) -> None:
    """Take the finish reason and the token counts from a provider's own reply, or from one of its chunks."""
    choices = _field(raw, "choices")
    reason = _field(choices[0] if choices else raw, "finish_reason", "stop_reason", "stopReason")
    request.finish_reason = reason or request.finish_reason
    read_usage(request, _field(raw, "usage", "usage_metadata"))
