"""The JSON API."""

import re
from collections.abc import Collection, Mapping

import msgspec
from aiohttp import web

from otel_deadline._judge import FINDINGS, VERDICTS
from otel_deadline_processor import limits
from otel_deadline_processor.otlp import encode_json
from otel_deadline_processor.outputs.details import describe_operation
from otel_deadline_processor.outputs.views import describe_row
from otel_deadline_processor.reader import Operation
from otel_deadline_processor.server.reads import Reads
from otel_deadline_processor.store.units import Filter, Position

_CURSOR = re.compile(r"([0-9]{1,19})-([0-9a-f]{32})-([0-9a-f]{16}|)")


def routes(reads: Reads) -> list[web.RouteDef]:
    async def operation(request: web.Request) -> web.Response:
        return _json(await reads.operation(request, lambda found: msgspec.json.encode(describe_operation(found))))

    async def receipts(request: web.Request) -> web.Response:
        return _json(await reads.operation(request, _export))

    async def units(request: web.Request) -> web.Response:
        wanted, most, after = read_filter(request.query), _limit(request.query), _position(request.query)
        await reads.catch_up()
        rows = await reads.run(lambda reader: reader.newest(wanted, most + 1, after))
        cursor = "-".join(map(str, rows[most - 1][:3])) if len(rows) > most else None
        return _json(msgspec.json.encode({"units": list(map(describe_row, rows[:most])), "next": cursor}))

    return [
        web.get("/api/operations/{id}", operation),
        web.get("/api/operations/{id}/receipts", receipts),
        web.get("/api/units", units),
    ]


def read_filter(query: Mapping[str, str]) -> Filter:
    return Filter(
        verdict=_one_of(query, "verdict", VERDICTS),
        finding=_one_of(query, "finding", FINDINGS),
        task=query.get("task") or None,
        service=query.get("service") or None,
    )


def _export(operation: Operation) -> bytes:
    pinned = {handoff or None: terms for handoff, terms in operation.state.pinned.items()}
    return encode_json(operation.id, sorted(operation.receipts, key=lambda receipt: receipt[:3]), pinned)


def _one_of(query: Mapping[str, str], name: str, choices: Collection[str]) -> str | None:
    value = query.get(name) or None
    if value and value not in choices:
        raise web.HTTPBadRequest(text=f"{name} must be one of {', '.join(choices)}")
    return value


def _limit(query: Mapping[str, str]) -> int:
    text = query.get("limit", "100")
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= limits.PAGE_SIZE:
        raise web.HTTPBadRequest(text=f"limit must be a whole number from 1 to {limits.PAGE_SIZE}")
    return int(text)


def _position(query: Mapping[str, str]) -> Position | None:
    if not query.get("after"):
        return None
    match = _CURSOR.fullmatch(query["after"])
    if not match or int(match[1]) >= 2**63:
        raise web.HTTPBadRequest(text="after must be the `next` of the page before")
    return int(match[1]), match[2], match[3]


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")
