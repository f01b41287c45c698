"""Signs a receipt before it is spooled, so that it keeps its writer's signature whichever process sends it."""

import codecs
import os
from pathlib import Path

from otel_deadline._export import settings
from otel_deadline._export.record import Record
from otel_deadline._export.report import logger
from otel_deadline.contract.signing import KEY_ID, signatures


class Signer:
    def __init__(self, secret: bytes, key_id: str) -> None:
        self._secret = secret
        self._key_id = key_id

    def sign(self, record: Record) -> Record:
        proofs = signatures(self._secret, record.event, record.time, record.attributes)
        return Record(*record[:-1], {**record.attributes, **proofs, KEY_ID: self._key_id})


def configured_signer() -> Signer | None:
    secret = os.fsencode(settings.SIGNING_KEY.read())
    if not secret and (path := settings.SIGNING_KEY_FILE.read()):
        cause = "it is empty"
        try:
            secret = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).strip()
        except OSError as error:
            cause = str(error.strerror)  # Not the path, which may be the secret in the wrong variable.
        if not secret:
            logger.error("Receipts go unsigned: cannot use %s (%s).", settings.SIGNING_KEY_FILE.name, cause)
    return Signer(secret, settings.SIGNING_KEY_ID.read()) if secret else None
