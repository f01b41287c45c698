"""Stops the `openai` and `anthropic` clients from retrying past the end of the budget.

These clients number their attempts in a request header, and sleep before each retry: as long as the server's
`Retry-After` says, or else 0.5 s, doubled each time up to 8 s. A retry that fits in the budget is left alone.

| The attempt ended with | If the sleep would outlast the budget |
|---|---|
| A timeout or a broken connection | `BudgetExhausted` is raised in its place |
| An error status | The sleep is cut to 1 ms, and the retry is refused before it is sent |

In the second case we cannot know whether the client has a retry left. If it has none, it raises its usual error.
"""

import sys
import time
from contextlib import suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import otel_deadline as od

_ATTEMPT = "x-stainless-retry-count"
_OWN_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}
"""Each client lets its own errors through. It may wrap any other exception in a connection error, and retry."""

_refused_sleep: ContextVar[float | None] = ContextVar("otel_deadline.refused_sleep", default=None)
"""The seconds that the client should have slept before its next retry, if `check_response` cut that sleep."""


class BudgetTimeout(od.BudgetExhausted):
    """A request was still going when the budget ended. The class's name gives it the stop cause `timeout`."""


def check_request(request: Any) -> None:
    """Raise `BudgetExhausted` if this is a retry whose sleep did not fit in the budget."""
    sleep = _refused_sleep.get()
    if sleep is not None and _ATTEMPT in request.headers:
        _refused_sleep.set(None)
        if _retries_taken(request):
            raise _refusal(sleep)


def check_response(response: Any, left: float) -> None:
    """Cut the sleep that would follow this response, if it is longer than the `left` seconds."""
    if _ATTEMPT not in response.request.headers or not response.is_error:
        return
    retried = response.status_code in (408, 409, 429) or response.status_code >= 500
    if response.headers.get("x-should-retry", "true" if retried else "false") == "false":
        return
    sleep = _retry_after(response.headers) or _backoff(response.request)
    if sleep >= left:
        response.headers["retry-after-ms"] = "1"
        _refused_sleep.set(sleep)


def check_failure(request: Any, error: Exception, left: float, timed_out: bool) -> None:
    """Raise an error that the client does not retry, unless its next attempt can begin in the `left` seconds."""
    if _ATTEMPT not in request.headers or isinstance(error, _NotRetried):
        return
    if isinstance(error, od.BudgetExhausted):
        raise _not_retried(error) from None
    if (sleep := _backoff(request)) >= left:
        final = BudgetTimeout("the request timed out, and no retry fits the budget") if timed_out else _refusal(sleep)
        raise _not_retried(final) from error


def _refusal(sleep: float) -> od.BudgetExhausted:
    return od.BudgetExhausted(f"the request failed, and a retry after {sleep:g} s does not fit in the budget")


def _retries_taken(request: Any) -> int:
    count = request.headers[_ATTEMPT]
    return int(count) if count.isdecimal() else 0


def _backoff(request: Any) -> float:
    """The longest that the client sleeps after this attempt, unless the server asks for more."""
    return 0.5 * 2.0 ** min(_retries_taken(request), 4)


def _retry_after(headers: Any) -> float | None:
    """The seconds that the server asks the client to wait, if it does."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) > 0:
                return seconds
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None


class _NotRetried(Exception):
    """Marks a `BudgetExhausted` that is also an error of each API client, so that the client lets it through."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__bases__[1], self.args, vars(self)  # `pickle` could not find a class made at run time.


def _not_retried(error: od.BudgetExhausted) -> Exception:
    bases = [getattr(sys.modules.get(package), name, None) for package, name in _OWN_ERRORS.items()]
    ours: type = type(error)
    final = _error_class(ours, *filter(None, bases))(*error.args)
    vars(final).update(vars(error))
    return final


@cache
def _error_class(ours: type, *theirs: type) -> type[Exception]:
    return type(ours.__name__, (_NotRetried, ours, *theirs), {"__module__": ours.__module__})
