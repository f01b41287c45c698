"""Requests from a file: one to a line as the Collector writes, or pretty-printed as people save; plain or gzipped."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Final

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.ingest.batch import BadRequest, Batch, NotJson
from otel_deadline_processor.ingest.from_json import decode_saved
from otel_deadline_processor.ingest.keys import Keys

MAX_REQUEST: Final = 2**30
"""Bytes in one saved request. A file may hold any number of requests."""

_BUFFER = 2**20
_REQUEST = re.compile(rb'\{\s*"resource(Spans|Metrics|Logs|Profiles)"')
_NOT_JSON = (
    "not OTLP/JSON in UTF-8, plain or gzipped; the Collector's file exporter writes that with `format: json` and no "
    "`compression`"
)


class _Fault(Exception):
    """Its arguments are a line's number and the cause."""


def read_file(
    file: "io.BufferedReader[Any]",
    name: str,
    warn: Callable[[str], None],
    keys: Keys | None = None,
    span_secret: bytes | None = None,
) -> Iterator[tuple[int, Batch]]:
    """Yield each request with the line that it starts on. A fault raises `SetupError`, naming the file and the line."""
    if file.peek(1).startswith(b"\x1f"):
        file = io.BufferedReader(gzip.GzipFile(fileobj=file), _BUFFER)
    try:
        for count, (line, text) in enumerate(_split(file)):
            try:
                yield line, decode_saved(text, keys, span_secret)
            except NotJson as error:
                if count and error.offset >= len(text) - 1 and b"\n" not in text:
                    # The exporter is still writing it, or was killed.
                    warn(f"{name}:{line}: the last line is cut short, and was left out")
                    return
                offset = min(error.offset, len(text.rstrip()))
                column = offset - text.rfind(b"\n", 0, offset)
                raise _Fault(line + text.count(b"\n", 0, offset), f"{error.cause} (column {column})") from None
            except BadRequest as error:
                raise _Fault(line, error) from None
    except _Fault as fault:
        raise SetupError("{}:{}: {}".format(name, *fault.args)) from None


def _split(file: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Yield each request's first line number and text. A new one starts with a brace in the first column."""
    text = io.BytesIO()
    first, line, start = b"", 1, 1
    previous, at_margin = b"", True
    try:
        while piece := file.readline(16 * _BUFFER):
            if at_margin:
                piece = piece.removeprefix(codecs.BOM_UTF8)  # Not only on the first line: files get concatenated.
                if first and piece.startswith(b"{") and _opens_request(piece, previous, first):
                    yield start, text.getvalue()
                    text, first = io.BytesIO(), b""
            if not first and (first := piece.lstrip()[:1]):
                start = line
                if first not in b"{[" or b"\0" in piece[:4]:
                    raise _Fault(line, _NOT_JSON)
            if first:
                text.write(piece)
                if text.tell() > MAX_REQUEST:
                    raise _Fault(start, f"the request is larger than {MAX_REQUEST >> 20:,} MiB")
            previous, at_margin = piece, piece.endswith(b"\n")
            line += at_margin
    except (OSError, EOFError, zlib.error) as error:
        raise _Fault(line, f"cannot be read any further: {error}") from None
    if first:
        yield start, text.getvalue()


def _opens_request(line: bytes, previous: bytes, first: bytes) -> bool:
    """Whether a line that starts with a brace begins a request, and not an item inside one that has no indentation."""
    return first == b"{" and (bool(_REQUEST.match(line)) or previous.rstrip().endswith(b"}") or previous.isspace())
