"""The signatures of a receipt: HMACs over a form that a Collector, or OTLP/JSON, leaves unchanged.

A stage can only check what it knows, and agents may be upgraded before their stage. So the first signature covers the
attributes that every release knows, and a receipt that has later ones carries a second signature over them all.
"""

import base64
import hmac
import struct
from collections.abc import Mapping
from typing import Final

from otel_deadline.contract.vocabulary import ATTRIBUTES, FIRST_ATTRIBUTES

SIGNATURE: Final = "signature"
FULL_SIGNATURE: Final = "signature.full"
KEY_ID: Final = "signature.key_id"
"""The attributes of a signed receipt, without their prefix."""

_UNSIGNED: Final = (SIGNATURE, "replay.")
"""The signatures themselves, and the notes that the stage adds to an export."""
_LATER: Final = ATTRIBUTES.keys() - FIRST_ATTRIBUTES
_DOUBLE: Final = struct.Struct(">d")


def canonical(event: str, time: int, attributes: Mapping[str, object], *, full: bool = False) -> bytes:
    """Return the bytes that the first signature covers or, with `full`, the second.

    Args:
        event: The event's name, without its prefix.
        time: The span's start time, in Unix nanoseconds.
        attributes: Wire values, by their names without the prefix.
        full: Cover every attribute but the signatures, in place of only `FIRST_ATTRIBUTES`.
    """
    lines = [f"agent_run.{'full' if full else 'v1'}\n{event}\n{time}\n"]
    for name in sorted(attributes):
        if name.startswith(_UNSIGNED) if full else name not in FIRST_ATTRIBUTES:
            continue
        value = attributes[name]
        if isinstance(value, str):
            # The length keeps a label with a line break in it from posing as another attribute.
            size = len(value) if value.isascii() else len(value.encode(errors="surrogatepass"))
            lines.append(f"{name}=s:{size}:{value}\n")
        elif isinstance(value, bool):
            lines.append(f"{name}=b:true\n" if value else f"{name}=b:false\n")
        elif isinstance(value, int | float):
            # Languages print numbers differently, and 30.0 may arrive as 30. Adding 0.0 turns -0 into 0.
            lines.append(f"{name}=n:{_DOUBLE.pack(value + 0.0).hex()}\n")
        else:
            lines.append(f"{name}=?\n")
    return "".join(lines).encode(errors="surrogatepass")


def signature(secret: bytes, event: str, time: int, attributes: Mapping[str, object], *, full: bool = False) -> str:
    """Return the HMAC-SHA256 of `canonical(...)` under `secret`, in base64url without padding."""
    digest = hmac.digest(secret, canonical(event, time, attributes, full=full), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def signatures(secret: bytes, event: str, time: int, attributes: Mapping[str, object]) -> dict[str, str]:
    """Return the signature attributes that this receipt needs. The arguments are those of `signature`."""
    needed = {SIGNATURE: signature(secret, event, time, attributes)}
    if not _LATER.isdisjoint(attributes):
        needed[FULL_SIGNATURE] = signature(secret, event, time, attributes, full=True)
    return needed


def is_signed(secret: bytes, event: str, time: int, attributes: Mapping[str, object]) -> bool:
    """Return whether `attributes` holds every signature that the receipt needs, made with `secret`."""
    return all(
        isinstance(claimed := attributes.get(name), str) and claimed.isascii() and hmac.compare_digest(claimed, right)
        for name, right in signatures(secret, event, time, attributes).items()
    )
