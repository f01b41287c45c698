"""How protobuf's JSON writes messages and whole numbers."""

import re
from decimal import Decimal

from msgspec import Struct

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?")


class Message(Struct, rename="camel", gc=False):
    """In protobuf's JSON, any field may be left out or null, and unknown ones are ignored."""


def whole_number(value: int | float | str) -> int | None:
    """A 64-bit integer comes as a number or a string, and either may have a point or an exponent."""
    number: int | float | Decimal
    if not isinstance(value, str):
        number = value
    elif value.isdecimal() and len(value) <= 20:
        number = int(value)
    elif _NUMBER.fullmatch(value):
        number = Decimal(value)
    else:
        return None
    return int(number) if -(2**63) <= number < 2**64 and number == int(number) else None
