"""The environment variables for delivery. The tables in the docs are made from this file."""

import os
from typing import NamedTuple

from otel_deadline._export.report import logger


class Setting(NamedTuple):
    name: str
    meaning: str
    default: str = ""

    def read(self) -> str:
        return os.environ.get(self.name, "").strip() or self.default

    def number(self) -> int:
        text = self.read()
        if text.isdecimal() and int(text) > 0:
            return int(text)
        logger.warning("%s must be a whole number above 0, not %r. Using %s.", self.name, text, self.default)
        return int(self.default)


ENDPOINT = Setting("OTEL_DEADLINE_ENDPOINT", "An OTLP/HTTP address for receipts alone, with or without `/v1/traces`")
HEADERS = Setting("OTEL_DEADLINE_HEADERS", "Headers for that address, as `name=value,name=value`")
CERTIFICATE = Setting("OTEL_DEADLINE_CERTIFICATE", "A PEM file of the authorities to trust for that address")
SPOOL = Setting("OTEL_DEADLINE_SPOOL", "The spool's directory, or `off` to keep receipts in memory only")
SPOOL_MAX_BYTES = Setting(
    "OTEL_DEADLINE_SPOOL_MAX_BYTES", "The most that one service keeps for one destination", str(64 << 20)
)
SPOOL_MAX_AGE = Setting("OTEL_DEADLINE_SPOOL_MAX_AGE", "Seconds that an undelivered receipt is kept", str(72 * 3600))
SIGNING_KEY = Setting("OTEL_DEADLINE_SIGNING_KEY", "The secret that signs receipts")
SIGNING_KEY_FILE = Setting("OTEL_DEADLINE_SIGNING_KEY_FILE", "A file that holds the secret, if the above is not set")
SIGNING_KEY_ID = Setting("OTEL_DEADLINE_SIGNING_KEY_ID", "The name that the stage knows the secret by", "default")
