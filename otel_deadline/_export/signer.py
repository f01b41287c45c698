"""Signs a receipt before it is spooled, so that it keeps its writer's signature whichever process sends it.

A key file may be unreadable at first, as when a secret is mounted late. Receipts then go unsigned, so that a stage at
least shows their runs as untrusted. The writer keeps them in memory too, tries the file again, and sends signed copies
once it has the key. No process ever signs what it finds in the spool, which would lend its key to another writer.
"""

import codecs
import contextlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from otel_deadline._export import settings
from otel_deadline._export.record import Record
from otel_deadline._export.report import logger
from otel_deadline.contract.signing import KEY_ID, signatures
from otel_deadline.contract.vocabulary import HEARTBEAT

_MOST_UNSIGNED = 20_000


class Signer:
    def __init__(self, secret: bytes, key_id: str, path: str = "") -> None:
        """With no `secret`, it waits for one to appear in the file at `path`."""
        self._secret = secret
        self._key_id = key_id
        self._path = path
        self.unsigned: deque[Record] = deque(maxlen=_MOST_UNSIGNED)
        """The latest receipts that were written without the key."""

    @property
    def has_key(self) -> bool:
        return bool(self._secret)

    def sign(self, record: Record) -> Record:
        if not self._secret:
            if record.event != HEARTBEAT:
                self.unsigned.append(record)
            return record
        proofs = signatures(self._secret, record.event, record.time, record.attributes)
        return Record(*record[:-1], {**record.attributes, **proofs, KEY_ID: self._key_id})

    def catch_up(self) -> Iterator[Record]:
        """Try the key file again if need be, and yield a signed copy of each receipt that went unsigned."""
        self._secret = self._secret or _read(self._path)[0]
        while self._secret and self.unsigned:
            yield self.sign(self.unsigned.popleft())


def configured_signer() -> Signer | None:
    key_id = settings.SIGNING_KEY_ID.read()
    if secret := settings.SIGNING_KEY.read():
        return Signer(os.fsencode(secret), key_id)
    if not (path := settings.SIGNING_KEY_FILE.read()):
        return None
    found, cause = _read(path)
    if not found:
        message = "Cannot use %s (%s). Receipts go unsigned until it can be read, and are then sent again, signed."
        logger.error(message, settings.SIGNING_KEY_FILE.name, cause)
        with contextlib.suppress(OSError):  # The working directory may change, or be gone.
            path = os.path.abspath(path)
    return Signer(found, key_id, path)


def _read(path: str) -> tuple[bytes, str]:
    """The secret, and the cause if that is empty. Not the path, which may be the secret in the wrong variable."""
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).strip(), "it is empty"
    except OSError as error:
        return b"", str(error.strerror)
