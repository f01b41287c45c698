"""OTLP/HTTP: `POST /v1/traces`.

A Collector retries 429, 502, 503 and 504, and drops the data on any other error, even from a queue on disk. No setting
changes that. So where its token, URL or compression is wrong, it gets 503, and its receipts wait for the correction.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import BadRequest  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from otel_deadline_processor import limits
from otel_deadline_processor.access import Tokens, foreign_page
from otel_deadline_processor.ingest import decode_json, decode_protobuf
from otel_deadline_processor.ingest.compression import ENCODINGS, Decompressor
from otel_deadline_processor.ingest.intake import Decode, Intake, Refused, Sender

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_DECODERS: dict[str, Decode] = {_JSON: decode_json, _PROTOBUF: decode_protobuf}
_PLAIN = ("identity", "none", "")
_OTHER_SIGNALS = ("/v1/metrics", "/v1/logs", "/v1development/profiles")
_WRONG_PATH = "the stage takes traces only, at /v1/traces"
_STATUSES = {"malformed": 400, "unauthorized": 401, "too_large": 413}
"""Any other cause gets 503, which senders retry."""
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": "1"}}
_NO_TIMEOUT = nullcontext()
"""For a body that is here already, as a small one usually is."""


class Receiver:
    def __init__(self, intake: Intake, tokens: Tokens) -> None:
        self._intake, self._tokens = intake, tokens

    async def export(self, request: web.Request) -> web.Response:
        """Answer a request for `/v1/traces`, or one that missed it. Each error holds a `Status`, as OTLP asks."""
        if request.path.endswith(_OTHER_SIGNALS):  # Not counted: an SDK sends all its signals to one address.
            return _failure(request, 404, _WRONG_PATH)
        if request.method != "POST":
            return _failure(request, 405, "send traces with POST")
        sender = sender_of(request)
        try:
            with self._intake.request(sender) as claim:
                decode = self._admit(request)
                body = await _read(request, claim)
                response = await self._intake.store(decode, body, sender, lambda: request.transport is None)
                return _reply(request, response, 200)
        except Refused as refusal:
            status = refusal.status or _STATUSES.get(refusal.cause, 503)
            if refusal.wrong_setting and sender.is_collector:
                return _failure(request, 503, f"{refusal} (503 in place of {status}, so that the receipts are kept)")
            return _failure(request, status, str(refusal))

    def _admit(self, request: web.Request) -> Decode:
        if request.path != "/v1/traces":
            raise Refused("malformed", _WRONG_PATH, status=404)
        if not self._tokens.allow("write", request.headers.get("Authorization", "")):
            raise Refused("unauthorized", "send the write token as `Authorization: Bearer`")
        if not self._tokens.guards("write") and (why := foreign_page(request.method, request.headers)):
            raise Refused("unauthorized", why, status=403)
        if (decode := _DECODERS.get(request.content_type)) is None:
            raise Refused("malformed", f"Content-Type must be {_PROTOBUF} or {_JSON}", status=415)
        if _encoding(request) not in _PLAIN + ENCODINGS:
            raise Refused("malformed", "Content-Encoding must be gzip, zstd or absent", status=415)
        if (request.content_length or 0) > limits.REQUEST_BYTES:
            raise Refused.too_large()
        return decode


def sender_of(request: web.Request) -> Sender:
    """Who says that they sent this request."""
    address, user_agent = request.remote or "an unknown address", request.headers.get("User-Agent", "")
    return Sender(address, user_agent, request.get_extra_info("socket"))


def _encoding(request: web.Request) -> str:
    return request.headers.get("Content-Encoding", "").lower()


async def _read(request: web.Request, claim: Callable[[int], None]) -> bytes:
    """Read a piece at a time, so that a body past the limit is refused before it is all in memory."""
    claim(0)
    pieces = []
    content, encoding = request.content, _encoding(request)
    decompressor = None if encoding in _PLAIN else Decompressor(encoding)
    try:
        async with _NO_TIMEOUT if content.is_eof() else asyncio.timeout(limits.READ_SECONDS):
            # Not `iter_chunks`, which never ends on an empty body once it has read one, nor `iter_any`, which copies.
            while not content.at_eof():
                chunk, _ = await content.readchunk()
                for piece in decompressor.feed(chunk) if decompressor else (chunk,):
                    claim(len(piece))
                    pieces.append(piece)
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refused("malformed", "the body is cut short, or its chunks are not valid HTTP") from None
    except (TimeoutError, ConnectionError):
        raise Refused("incomplete", f"the body did not arrive within {limits.READ_SECONDS} s") from None
    if decompressor:
        decompressor.finish()
    return b"".join(pieces)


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
