"""Values that users give as `key=` or as an effect's key. Run under a release, this prints that release's digests."""

import dataclasses
import enum
import ipaddress
import json
import uuid
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace

import attrs
import numpy as np
import pydantic

Colour = enum.Enum("Colour", ["RED"])
Size = enum.IntEnum("Size", ["SMALL"])
Region = enum.StrEnum("Region", ["EU"])
Pair = namedtuple("Pair", ["order", "line"])
Order = dataclasses.make_dataclass("Order", ["id", "lines"], frozen=True)
Invoice = attrs.make_class("Invoice", ["id"], slots=True, frozen=True)


class Payment(pydantic.BaseModel):
    id: uuid.UUID
    cents: int = 5


class Plain:
    def __init__(self):
        self.id = 7


class Slotted:
    __slots__ = ("id",)

    def __init__(self):
        self.id = 7


ID = uuid.UUID(int=7)
SHARED = ["a", 1]
KEYS = {
    "string": "order-é-7",
    "integer": 10,
    "huge integer": 10**5000,
    "fractional float": 10.5,
    "flags": [True, None],
    "tuple": ("charge", 10, ("a", -1)),
    "long list": list(range(1000)),
    "shared list": [SHARED, SHARED],
    "dict": {"b": 1, "a": ["x"]},
    "integer keys": {10: "a", 9: "b"},
    "mixed keys": {1: "a", "b": [2, None]},
    "tuple keys": {("a", 1): 2},
    "other mappings": [OrderedDict(b=1, a=2), MappingProxyType({"a": 1})],
    "sets": [{"a", 1}, frozenset({("b", 2)})],
    "bytes": b"\x00key",
    "nested bytes": ("a", b"key"),
    "UUID": ID,
    "Decimal": Decimal("10.50"),
    "Fraction": Fraction(1, 3),
    "date": date(2030, 1, 2),
    "times": [datetime(2030, 1, 2, tzinfo=UTC), time(3, 4), timedelta(5)],
    "path": PurePosixPath("a"),
    "address": ipaddress.ip_address("127.0.0.1"),
    "enums": [Colour.RED, Size.SMALL, Region.EU],
    "string enum": Region.EU,
    "named tuple": Pair(1, "a"),
    "dataclass": Order(ID, (1, 2)),
    "attrs": Invoice(7),
    "pydantic": Payment(id=ID),
    "objects": [Plain(), Slotted(), SimpleNamespace(id=7)],
    "numpy integer": np.int64(7),
}


def digests(digest):
    return {name: [digest(b"k", b"effect", key), digest(b"k", b"operation", ("t", key))] for name, key in KEYS.items()}


if __name__ == "__main__":
    from otel_deadline._digest import digest  # Where commit 2aa0703 has it.

    print(json.dumps(digests(digest), indent=1))
