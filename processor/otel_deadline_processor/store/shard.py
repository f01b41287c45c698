"""Which operations a store is for, by the last hex digit of their IDs."""

import re
from typing import Final, NamedTuple, Self

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store import meta
from otel_deadline_processor.store.database import Database


class Shard(NamedTuple):
    first: int
    last: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch("([0-9a-f])(?:-([0-9a-f]))?", text.lower())
        if not match or match[1] > (last := match[2] or match[1]):
            raise SetupError("a shard is a hex digit or a rising range of them, such as 0-7 or 8-f")
        return cls(int(match[1], 16), int(last, 16))

    @classmethod
    def read(cls, db: Database) -> Self:
        stored = meta.read(db)
        return cls(stored.get("shard_first", WHOLE.first), stored.get("shard_last", WHOLE.last))

    def write(self, db: Database) -> None:
        meta.write(db, {"shard_first": self.first, "shard_last": self.last})

    @property
    def name(self) -> str | None:
        """None for a store that has not been split."""
        if self == WHOLE:
            return None
        return f"{self.first:x}" if self.first == self.last else f"{self.first:x}-{self.last:x}"

    @property
    def digits(self) -> range:
        return range(self.first, self.last + 1)

    def holds(self, operation: str) -> bool:
        return self.first <= int(operation[-1], 16) <= self.last


WHOLE: Final = Shard(0, 15)
