"""Names a request after the Starlette or FastAPI route that will handle it. Neither library is imported here.

A run needs its name when it begins, which is before the application has routed the request. So the routes are matched
here first. The name is made only of what the programmer wrote.
"""

import sys
from collections.abc import Iterable, Mapping
from http import HTTPMethod
from typing import Any

from otel_deadline.adapters._peers import is_health_check

_PROBES = (b"kube-probe/", b"ELB-HealthChecker/", b"GoogleHC/", b"Envoy/HC", b"Consul Health Check")
_NO_WORK = ("fastapi.applications", "a2a.", "mcp.")
"""The modules whose endpoints get no run here: FastAPI's documentation pages, and protocols that have an adapter."""
_MOST_LAYERS = 50


def route_name(app: object, scope: Mapping[str, Any]) -> str | None:
    """The method and the route's template, such as "POST /reports/{id}". None if the request is no piece of work."""
    method, headers = scope["method"], dict(scope["headers"])
    if method not in HTTPMethod.__members__ or method in ("HEAD", "OPTIONS"):
        return None
    if method == "GET" and headers.get(b"user-agent", b"").startswith(_PROBES):
        return None
    if method == "GET" and headers.get(b"accept") == b"text/event-stream":  # A subscription may rightly idle for days.
        return None
    template = _template(_routes(app) or _routes(scope.get("app")), dict(scope))
    return template and f"{method} {template}"


def _routes(app: object) -> Iterable[Any]:
    """The routes of an application, which may be inside middleware."""
    for _ in range(_MOST_LAYERS):
        if routes := getattr(app, "routes", None):
            # FastAPI keeps an included router as one entry, and has this function to list what is in it.
            flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
            return list(flatten(routes)) if isinstance(routes, list) else []
        if (app := getattr(app, "app", None)) is None:
            break
    return []


def _template(routes: Iterable[Any], scope: dict[str, Any]) -> str | None:
    for route in routes:
        if not hasattr(route, "matches"):  # Another framework's.
            return None
        match, found = route.matches(scope)
        if match.name != "FULL":
            continue
        path = getattr(route, "path", None) or ""
        if getattr(route, "routes", None) is not None:  # A mount or a host.
            inner = _template(_routes(route), scope | found)
            return inner and path + inner
        module = getattr(getattr(route, "endpoint", None), "__module__", None) or ""
        return None if module.startswith(_NO_WORK) or is_health_check(scope["method"], path) else path or None
    return None
