"""Makes the error for a missing framework say how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """A block for an adapter's third-party imports.

    Args:
        name: The extra of this package that installs them.

    Raises:
        ImportError: An import in the block failed. The message ends with the `pip install` command for the extra.
    """
    try:
        yield
    except ImportError as error:
        message = f"{error.msg}. Install what this adapter needs with: pip install 'otel-deadline[{name}]'"
        raise type(error)(message, name=error.name) from error
