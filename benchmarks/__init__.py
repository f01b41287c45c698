"""Our paths beside their peers, measured in one run: `make bench`, or `python -m benchmarks NAME...`.

Each module whose name has no leading underscore yields rows from its `measure()`.
"""

from typing import NamedTuple


class Row(NamedTuple):
    path: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    """In the same unit as `ours`."""
