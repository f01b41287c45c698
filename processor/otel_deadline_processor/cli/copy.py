"""`otel-deadline copy`."""

from contextlib import closing
from typing import Annotated

import typer


def copy(
    source: Annotated[str, typer.Argument(help="A SQLite file, or a `postgresql://` URL.")],
    target: Annotated[str, typer.Argument(help="Likewise. It must hold no receipts.")],
) -> None:
    """Copy a whole store: to back it up, to restore it, or to move it to PostgreSQL."""
    from otel_deadline_processor.store import copy as store
    from otel_deadline_processor.store.database import connect

    with closing(connect(source)) as old, closing(connect(target)) as new:
        copied = store.copy(old, new)
        print(f"copied {copied:,} operation{'' if copied == 1 else 's'} to {new.name}")
