"""What `progress` writes, and what it needs of whoever takes it."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

Attributes = dict[str, str | int | float | bool | None]

HOLD_SECONDS = 1.0
"""The longest that a coalesced receipt waits."""


class Draft(NamedTuple):
    """A receipt that has no sequence number yet."""

    event: str
    time: int
    facts: Attributes
    link: tuple[int, int] | None = None


class _Clock(Protocol):
    def now(self) -> int: ...


class DraftWriter(Protocol):
    """Turns one execution's drafts into receipts."""

    held: list[Draft]
    quiet_from: int
    """Progress that is reported before this time is held back, to be coalesced."""

    @property
    def clock(self) -> _Clock: ...

    @property
    def lock(self) -> AbstractContextManager[object]: ...

    def hold(self, drafts: list[Draft]) -> None:
        """Keep `drafts` in the place of those that are held, and write them soon."""

    def release(self) -> None:
        """Write the drafts that are held."""
