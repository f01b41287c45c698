"""`otel-deadline copy`."""

from contextlib import ExitStack, closing
from typing import Annotated

import typer


def copy(
    sources: Annotated[list[str], typer.Argument(help="SQLite files or `postgresql://` URLs. Several are merged.")],
    target: Annotated[str, typer.Argument(help="A file or a URL. It must hold no receipts.")],
) -> None:
    """Copy a store: to back it up, to restore it, to move it to PostgreSQL, or to merge several."""
    from otel_deadline_processor.store import copy as store
    from otel_deadline_processor.store.database import connect

    with ExitStack() as stack:
        *old, new = (stack.enter_context(closing(connect(location))) for location in (*sources, target))
        copied = store.copy(old, new)
        print(f"copied {copied:,} operation{'' if copied == 1 else 's'} to {new.name}")
