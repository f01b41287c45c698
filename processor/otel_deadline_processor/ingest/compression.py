"""Decompressing a body a megabyte at a time, so that one past the limit is refused before it fills the memory.

aiohttp's own decompression takes half a stream for a whole one, which would acknowledge receipts that never came.
"""

import sys
from collections.abc import Iterator
from typing import Any, Final

from zlib_ng import zlib_ng  # Twice as fast as zlib, and a Collector uses gzip by default.

from otel_deadline_processor.ingest.intake import Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENCODINGS: Final = ("gzip", "zstd", "deflate", "zlib")

_GZIP_OR_ZLIB = zlib_ng.MAX_WBITS | 32
_STEP = 2**20
_MAX_STREAMS = 1_000
_BROKEN = "the body is cut short, or does not match its Content-Encoding"


class Decompressor:
    """Reads one body in one of `ENCODINGS`. It may be several gzip members or zstd frames in a row."""

    def __init__(self, encoding: str) -> None:
        self._zstd = encoding == "zstd"
        self._stream: Any = None
        self._streams = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield what the next part of the body decompresses to. Raises `Refused` if it is damaged."""
        more = bool(data)
        while more:
            if self._stream is None or self._stream.eof:
                self._begin_stream()
            stream = self._stream
            try:
                piece = stream.decompress(data, _STEP)
            except (zlib_ng.error, zstd.ZstdError):  # type: ignore[misc]
                raise Refused("malformed", _BROKEN) from None
            yield piece
            # zlib hands back the input that it has not reached, and zstd keeps it.
            data = stream.unused_data if stream.eof else b"" if self._zstd else stream.unconsumed_tail
            more = bool(data) or (len(piece) == _STEP and not stream.eof)

    def finish(self) -> None:
        """Raise `Refused` if the body ended in the middle of a stream."""
        if self._stream and not self._stream.eof:
            raise Refused("malformed", _BROKEN)

    def _begin_stream(self) -> None:
        self._streams += 1
        if self._streams > _MAX_STREAMS:
            raise Refused("malformed", f"the body is more than {_MAX_STREAMS:,} compressed streams in a row")
        self._stream = zstd.ZstdDecompressor() if self._zstd else zlib_ng.decompressobj(_GZIP_OR_ZLIB)
