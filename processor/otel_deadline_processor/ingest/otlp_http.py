"""OTLP/HTTP: `POST /v1/traces`."""

import asyncio
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import BadRequest  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from zlib_ng import zlib_ng  # Twice as fast as zlib, and a Collector compresses by default.

from otel_deadline_processor import limits
from otel_deadline_processor.ingest import decode_json, decode_protobuf
from otel_deadline_processor.ingest.intake import Decode, Intake, Refused
from otel_deadline_processor.web.access import Tokens, foreign_page

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_DECODERS: dict[str, Decode] = {_JSON: decode_json, _PROTOBUF: decode_protobuf}
_PLAIN = ("identity", "none", "")
_COMPRESSED = ("gzip", "deflate")
_STATUSES = {"malformed": 400, "unauthorized": 401, "too_large": 413}
"""Any other cause is worth a retry."""
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "1"}}
_GZIP_OR_ZLIB = zlib_ng.MAX_WBITS | 32
_STEP = 2**20
_MEMBERS = 1_000


class Receiver:
    def __init__(self, intake: Intake, tokens: Tokens) -> None:
        self._intake, self._tokens = intake, tokens

    async def export(self, request: web.Request) -> web.Response:
        """Answers everything under `/v1/`, since OTLP wants a `Status` in each error."""
        if request.path != "/v1/traces":  # Not counted: an SDK sends all its signals to one address.
            return _failure(request, 404, "the stage takes traces only, at /v1/traces")
        if request.method != "POST":
            return _failure(request, 405, "send traces with POST")
        try:
            with self._intake.request() as claim:
                decode = self._admit(request)
                body = await _read(request, claim)
                return _reply(request, await self._intake.store(decode, body, lambda: request.transport is None), 200)
        except Refused as refusal:
            return _failure(request, refusal.status or _STATUSES.get(refusal.cause, 503), str(refusal))

    def _admit(self, request: web.Request) -> Decode:
        if not self._tokens.allow("write", request.headers.get("Authorization", "")):
            raise Refused("unauthorized", "send the write token as `Authorization: Bearer`")
        if not self._tokens.guards("write") and (why := foreign_page(request.method, request.headers)):
            raise Refused("unauthorized", why, status=403)
        if request.content_type not in _DECODERS:
            raise Refused("malformed", f"Content-Type must be {_PROTOBUF} or {_JSON}", status=415)
        if _encoding(request) not in _PLAIN + _COMPRESSED:
            raise Refused("malformed", "Content-Encoding must be gzip, or absent", status=415)
        if (request.content_length or 0) > limits.REQUEST_BYTES:
            raise Refused.too_large()
        return _DECODERS[request.content_type]


def _encoding(request: web.Request) -> str:
    return request.headers.get("Content-Encoding", "").lower()


async def _read(request: web.Request, claim: Callable[[int], None]) -> bytes:
    """A piece at a time, so that a body past the limit is refused before it is all in memory."""
    pieces = []
    arriving = (piece async for piece, _ in request.content.iter_chunks())  # iter_any() would copy them once more.
    try:
        async with asyncio.timeout(limits.READ_SECONDS):
            async for piece in arriving if _encoding(request) in _PLAIN else _inflate(arriving):
                claim(len(piece))
                pieces.append(piece)
    except (web.RequestPayloadError, zlib_ng.error):  # type: ignore[misc]
        raise Refused("malformed", "the body is cut short, or does not match its Content-Encoding") from None
    except (TimeoutError, ConnectionError):
        raise Refused("incomplete", f"the body did not arrive within {limits.READ_SECONDS} s") from None
    return b"".join(pieces)


async def _inflate(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """aiohttp's own takes half a gzip stream for a whole one, which would acknowledge receipts that never came."""
    stream, members = None, 0
    async for piece in pieces:
        while piece:
            if stream is None or stream.eof:
                stream, members = zlib_ng.decompressobj(_GZIP_OR_ZLIB), members + 1
                if members > _MEMBERS:
                    raise Refused("malformed", f"the body is more than {_MEMBERS:,} gzip streams in a row")
            yield stream.decompress(piece, _STEP)
            piece = stream.unused_data if stream.eof else stream.unconsumed_tail
    if stream and not stream.eof:
        raise zlib_ng.error


def _failure(request: web.Request, code: int, message: str) -> web.Response:
    status = Status(message=message)
    if code == 400:
        status.details.add().Pack(BadRequest(field_violations=[{"description": message}]))
    return _reply(request, status, code)


def _reply(request: web.Request, message: Message, code: int) -> web.Response:
    if request.content_type == _PROTOBUF:
        body, kind = message.SerializeToString(), _PROTOBUF
    else:
        body, kind = json_format.MessageToJson(message, indent=None).encode(), _JSON
    return web.Response(status=code, body=body, content_type=kind, headers=_HEADERS.get(code))
