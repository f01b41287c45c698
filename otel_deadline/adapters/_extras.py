"""A missing framework names the extra that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Put an adapter's third-party imports in this block."""
    try:
        yield
    except ImportError as error:
        message = f"{error.msg}. Install what this adapter needs with: pip install 'otel-deadline[{name}]'"
        raise type(error)(message, name=error.name) from error
