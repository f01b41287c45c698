"""The signature of a receipt: an HMAC over a form that a Collector, or OTLP/JSON, leaves unchanged."""

import base64
import hmac
import struct
from collections.abc import Mapping
from typing import Final

from otel_deadline.contract.vocabulary import ATTRIBUTES

SIGNATURE: Final = "signature"
KEY_ID: Final = "signature.key_id"
"""The two attributes of a signed receipt, without their prefix."""

_DOUBLE: Final = struct.Struct(">d")


def canonical(event: str, time: int, attributes: Mapping[str, object]) -> bytes:
    """The bytes that are signed. Names have no prefix, and those outside the vocabulary are left out."""
    lines = [f"agent_run.v1\n{event}\n{time}\n"]
    for name in sorted(attributes):
        if name not in ATTRIBUTES:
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


def signature(secret: bytes, event: str, time: int, attributes: Mapping[str, object]) -> str:
    """HMAC-SHA256 of the canonical form, in base64url without padding. `attributes` holds wire values."""
    digest = hmac.digest(secret, canonical(event, time, attributes), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
