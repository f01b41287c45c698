"""A mark in a spool folder that shows which bearer token the folder's processes send with.

A stage that has a write token reads a folder only if it finds the mark of that token, so reading the spool lets in
nobody whom the network would keep out. The mark is an empty file. Its name is a digest of the token and the folder's
name, so it neither reveals the token nor counts in another folder.
"""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

SUFFIX = ".token-mark"


def digest(headers: Mapping[str, str]) -> str:
    """A digest of the bearer token in `headers`, or "" if there is none."""
    authorization = next((value for name, value in headers.items() if name.lower() == "authorization"), "")
    scheme, _, token = str(authorization).partition(" ")
    return hashlib.sha256(ascii(token.strip()).encode()).hexdigest() if scheme.lower() == "bearer" else ""


def path(folder: Path, token_digest: str) -> Path:
    """Where that token's mark is in `folder`."""
    return folder / f"{hashlib.sha256(ascii((folder.name, token_digest)).encode()).hexdigest()[:32]}{SUFFIX}"


def leave(folder: Path, token_digest: str) -> None:
    """Mark `folder`, if there is a token. Raises nothing: without the mark, the service's next process still sends."""
    if token_digest:
        with contextlib.suppress(OSError):
            os.close(os.open(path(folder, token_digest), os.O_CREAT | os.O_EXCL, 0o600))
