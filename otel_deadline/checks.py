"""Ready checks for `verify`: a file, and an HTTP resource. Both ask the destination itself."""

import hashlib
import os
import re
import stat
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from http.client import HTTPResponse, IncompleteRead
from typing import Any, ClassVar

from otel_deadline._runtime.values import Duration, count, duration, seconds
from otel_deadline._runtime.verify import Outcome

__all__ = ["file", "http"]

_CHUNK = 1 << 20


@dataclass(frozen=True)
class _Check:
    _ask: Callable[[], Outcome]
    source: ClassVar[str] = "destination"

    def __call__(self) -> Outcome:
        return self._ask()


def file(path: str | os.PathLike[str], *, min_size: int = 0, sha256: str | None = None) -> Callable[[], Outcome]:
    """A check that passes if a regular file is there. One that cannot be read is neither a pass nor a failure.

    Args:
        path: The file.
        min_size: The fewest bytes that it may have.
        sha256: The digest that it must have, in hex.

    Raises:
        TypeError, ValueError: An argument is of the wrong type, or out of range.
    """
    wanted = _Content(min_size, sha256)
    path = os.fspath(path)

    def ask() -> Outcome:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return Outcome(False, "missing")
        if not stat.S_ISREG(status.st_mode):
            return Outcome(False, "not_a_file")
        if wanted.sha256 is None:
            return wanted.judge(status.st_size, None)
        with open(path, "rb") as opened:
            return wanted.judge(status.st_size, hashlib.file_digest(opened, "sha256").hexdigest())

    return _Check(ask)


def http(
    url: str,
    *,
    min_size: int = 0,
    sha256: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: Duration = 10,
    follow_redirects: bool = False,
) -> Callable[[], Outcome]:
    """A check that passes if a GET finds the resource, and fails on 404 and 410. Any other answer is neither.

    Args:
        url: An http or https URL.
        min_size: The fewest bytes that the body may have.
        sha256: The digest that the body must have, in hex.
        headers: Sent with the request, and never to where a redirect leads.
        timeout: How long the request may take.
        follow_redirects: Off by default, because a redirect may lead to a login page that answers 200.

    Raises:
        TypeError, ValueError: An argument is of the wrong type, or out of range.
    """
    wanted = _Content(min_size, sha256)
    limit = seconds(duration("timeout", timeout)) or 0
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("url must begin with http:// or https://")

    def ask() -> Outcome:
        ends = time.monotonic() + limit
        request = urllib.request.Request(url)
        for name, value in (headers or {}).items():
            request.add_unredirected_header(name, value)
        opener = urllib.request.build_opener(*([] if follow_redirects else [_NoRedirects]))
        try:
            response = opener.open(request, timeout=limit)
        except urllib.error.HTTPError as refusal:
            with refusal:
                if refusal.code in (404, 410):
                    return Outcome(False, "missing")
                raise
        with response:
            if response.status == 202:
                raise LookupError("the resource is still being made")
            return wanted.read(_body(response, ends))

    return _Check(ask)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def _body(response: HTTPResponse, ends: float) -> Iterator[bytes]:
    while chunk := response.read1(_CHUNK):
        if time.monotonic() > ends:
            raise TimeoutError
        yield chunk
    if response.length:  # A connection that broke says nothing of the resource.
        raise IncompleteRead(b"", response.length)


class _Content:
    def __init__(self, min_size: int, sha256: str | None) -> None:
        if sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", sha256):
            raise ValueError("sha256 must be 64 hex digits")
        self.min_size = count("min_size", min_size) or 0
        self.sha256 = sha256 and sha256.lower()

    def read(self, chunks: Iterator[bytes]) -> Outcome:
        """Reads no more than the verdict needs."""
        size, digest = 0, hashlib.sha256()
        while (self.sha256 or size < self.min_size) and (chunk := next(chunks, b"")):
            size += len(chunk)
            digest.update(chunk)
        return self.judge(size, self.sha256 and digest.hexdigest())

    def judge(self, size: int, sha256: str | None) -> Outcome:
        if size < self.min_size:
            return Outcome(False, "too_small", sha256)
        return Outcome(True, None, sha256) if sha256 == self.sha256 else Outcome(False, "wrong_digest", sha256)
