"""OTLP/HTTP: `POST /v1/traces`."""

import asyncio
from collections.abc import Callable

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from otel_deadline_processor.otlp import decode_json, decode_protobuf
from otel_deadline_processor.server.access import Tokens, foreign_page
from otel_deadline_processor.server.intake import READ_TIMEOUT, Decode, Intake, Refused

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_DECODERS: dict[str, Decode] = {_JSON: decode_json, _PROTOBUF: decode_protobuf}
_ENCODINGS = ("identity", "gzip", "deflate", "")
_STATUSES = {"malformed": 400, "unauthorized": 401, "too_large": 413, "incomplete": 503, "overload": 503, "store": 503}


class Receiver:
    def __init__(self, intake: Intake, tokens: Tokens) -> None:
        self._intake, self._tokens = intake, tokens

    async def export(self, request: web.Request) -> web.Response:
        try:
            with self._intake.request() as claim:
                decode = self._admit(request)
                return _reply(request, await self._intake.store(decode, await _read(request, claim)), 200)
        except Refused as refusal:
            status = refusal.status or _STATUSES[refusal.cause]
            reply = _reply(request, Status(message=str(refusal)), status)
            if status == 503:
                reply.headers["Retry-After"] = "1"
            if status == 401:
                reply.headers["WWW-Authenticate"] = "Bearer"
            return reply

    def _admit(self, request: web.Request) -> Decode:
        if not self._tokens.allow("write", request.headers.get("Authorization", "")):
            raise Refused("unauthorized", "send the write token as `Authorization: Bearer`")
        if not self._tokens.guards("write") and (why := foreign_page(request.method, request.headers)):
            raise Refused("unauthorized", why, status=403)
        if request.content_type not in _DECODERS:
            raise Refused("malformed", f"Content-Type must be {_PROTOBUF} or {_JSON}", status=415)
        if request.headers.get("Content-Encoding", "").lower() not in _ENCODINGS:
            raise Refused("malformed", "Content-Encoding must be gzip, or absent", status=415)
        return _DECODERS[request.content_type]


async def _read(request: web.Request, claim: Callable[[int], None]) -> bytes:
    """aiohttp decompresses a piece at a time, so a body past the limit is refused before it is all in memory."""
    pieces = []
    try:
        async with asyncio.timeout(READ_TIMEOUT):
            async for piece in request.content.iter_any():
                claim(len(piece))
                pieces.append(piece)
    except web.RequestPayloadError:
        raise Refused("malformed", "the body is cut short, or does not match its Content-Encoding") from None
    except (TimeoutError, ConnectionError):
        raise Refused("incomplete", f"the body did not arrive within {READ_TIMEOUT} s") from None
    return b"".join(pieces)


def _reply(request: web.Request, message: Message, status: int) -> web.Response:
    if request.content_type == _PROTOBUF:
        return web.Response(status=status, body=message.SerializeToString(), content_type=_PROTOBUF)
    return web.Response(
        status=status, body=json_format.MessageToJson(message, indent=None).encode(), content_type=_JSON
    )
