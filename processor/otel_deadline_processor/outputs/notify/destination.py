"""What the notifier needs from a place that takes news."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from otel_deadline_processor.outputs.notify.cause import Level
from otel_deadline_processor.outputs.notify.news import News


class Undelivered(Exception):
    """The destination did not take the news. The text says why, and holds no part of its URL."""


class Destination(ABC):
    """The place at the secret `url`. It is called `name` in logs and metrics, and wants news from `least` up."""

    takes_alerts: ClassVar[bool]
    """Whether it keeps and groups alerts itself. It then gets reminders, and neither summaries nor a rate limit."""

    def __init__(self, url: str, name: str, least: Level) -> None:
        self.name, self.least = name, least
        self.key = hashlib.scrypt(url.encode(errors="replace"), salt=b"otel-deadline", n=2**14, r=8, p=1, dklen=6).hex()
        """Its name in the store, which every replica agrees on. The hash is slow, as the URL may hold a password."""
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # Its warnings quote URLs.

    @abstractmethod
    def send(self, news: Sequence[News], stage_url: str, now: int) -> None:
        """Deliver `news` in one piece, with links to `stage_url`, at the Unix time `now`. Raises `Undelivered`."""
