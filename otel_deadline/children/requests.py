"""The budget as the timeout of every request that a requests session makes."""

from typing import Any, TypeVar

import requests
from urllib3.util import Timeout

from otel_deadline.children import shorter, timeout

__all__ = ["limit"]

_Session = TypeVar("_Session", bound=requests.Session)


def limit(session: _Session) -> _Session:
    """Shorten the session's timeouts to the budget of the run that is current at each request, and return it.

    A request raises `requests.Timeout` if it waits past the budget, and `BudgetExhausted` if no time is available.

    Args:
        session: The session, which is changed in place.
    """
    send = session.send

    def send_in_time(request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if (budget := timeout(name="requests")) is not None:
            options["timeout"] = _shortened(options.get("timeout"), budget)
        return send(request, **options)

    # Wrapping `send` covers redirects too, and leaves the session's own transport adapters in place.
    session.send = send_in_time  # type: ignore[method-assign]
    return session


def _shortened(asked: Any, budget: float) -> Timeout:
    if isinstance(asked, Timeout):
        shortened = asked.clone()
        shortened.total = shorter(asked.total if isinstance(asked.total, int | float) else None, budget)
        return shortened
    connect, read = asked if isinstance(asked, tuple) else (asked, asked)
    return Timeout(total=budget, connect=shorter(connect, budget), read=shorter(read, budget))
