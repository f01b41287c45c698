"""`otel-deadline copy`."""

from contextlib import closing
from typing import Annotated

import typer


def copy(
    source: Annotated[str, typer.Argument(help="A SQLite file, or a `postgresql://` URL.")],
    target: Annotated[str, typer.Argument(help="Likewise. It must hold no receipts.")],
    shard: Annotated[
        str | None, typer.Option(metavar="DIGITS", help="Only operations whose IDs end in these, such as `0-7`.")
    ] = None,
) -> None:
    """Copy a store: to back it up, to restore it, to move it to PostgreSQL, or to split it."""
    from otel_deadline_processor.store import copy as store
    from otel_deadline_processor.store.database import connect
    from otel_deadline_processor.store.shard import Shard

    with closing(connect(source)) as old, closing(connect(target)) as new:
        copied = store.copy(old, new, None if shard is None else Shard.parse(shard))
        print(f"copied {copied:,} operation{'' if copied == 1 else 's'} to {new.name}")
