"""The budget as the timeout of every request that a requests session makes."""

from typing import Any, TypeVar

import requests
from urllib3.util import Timeout

from otel_deadline.children import shorter, timeout

__all__ = ["limit"]

_Session = TypeVar("_Session", bound=requests.Session)


def limit(session: _Session) -> _Session:
    """Shorten the session's timeouts to the budget of the run that is current at each request, and return it."""
    send = session.send

    def send_in_time(request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if (budget := timeout(name="requests")) is not None:
            options["timeout"] = _shortened(options.get("timeout"), budget)
        return send(request, **options)

    session.send = send_in_time  # type: ignore[method-assign]  # Redirects come back through it, and adapters stay.
    return session


def _shortened(asked: Any, budget: float) -> Timeout:
    if isinstance(asked, Timeout):
        shortened = asked.clone()
        shortened.total = shorter(asked.total if isinstance(asked.total, int | float) else None, budget)
        return shortened
    connect, read = asked if isinstance(asked, tuple) else (asked, asked)
    return Timeout(total=budget, connect=shorter(connect, budget), read=shorter(read, budget))
