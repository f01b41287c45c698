"""What a span's scope and name say by themselves. Every span of the host is looked up here, so the answers are cached.

The caches are plain dicts, which the processor reads directly: a subclass or a function would take twice as long.
"""

from typing import Any

from otel_deadline._runtime.backend import TRACER
from otel_deadline.spans import MARKER_KEYS, SCOPE_PREFIXES

_CALL_NAMES = ("invoke_", "execute_tool", "chat ", "generate_content ", "text_completion ")
_PLAIN_LIBRARIES = (
    *("aiohttp_client", "httpx", "requests", "urllib", "urllib3", "grpc"),
    *("aiohttp_server", "asgi", "django", "falcon", "fastapi", "flask", "pyramid", "starlette", "tornado", "wsgi"),
    *("aiopg", "asyncpg", "cassandra", "dbapi", "elasticsearch", "mysql", "mysqlclient", "psycopg", "psycopg2"),
    *("pymemcache", "pymongo", "pymssql", "pymysql", "redis", "sqlalchemy", "sqlite3", "tortoiseorm"),
)
"""OpenTelemetry's HTTP, RPC and database instrumentations. They never start a span as an agent's or a call's, though
the application may mark one later. `botocore` is not among them, since it traces Bedrock's models."""
_MOST_CACHED = 1000

scopes: dict[str, bool | None] = {f"opentelemetry.instrumentation.{library}": False for library in _PLAIN_LIBRARIES}
"""By a scope's name: True if it traces agents, False if its spans start as plain ones, and None if that is unknown."""
scopes[TRACER] = False
names: dict[str, bool] = {}
"""By a span's name: whether it is named as the GenAI conventions ask."""


def traces_agents(scope: str) -> bool | None:
    """The entry of `scopes`, which is added if there is room."""
    if scope in scopes:
        return scopes[scope]
    answer = (isinstance(scope, str) and scope.startswith(SCOPE_PREFIXES)) or None
    if len(scopes) < _MOST_CACHED:
        scopes[scope] = answer
    return answer


def is_named_like_a_call(name: str) -> bool:
    """The entry of `names`, which is added if there is room."""
    answer = isinstance(name, str) and name.startswith(_CALL_NAMES)
    if len(names) < _MOST_CACHED and not (answer and " " in name):  # A model may have made up a tool's name.
        names[name] = answer
    return answer


def is_marked(span: Any) -> bool:
    """Whether a span has an attribute that marks a call's by now."""
    attributes = getattr(span, "attributes", None)
    # Going through the SDK's own mapping takes its lock, and is slower than making a copy.
    return attributes is not None and not MARKER_KEYS.isdisjoint(attributes.copy())
