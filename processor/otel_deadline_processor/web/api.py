"""The JSON API."""

import msgspec
from aiohttp import web

from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.ingest import encode_json
from otel_deadline_processor.outputs.details import describe_operation
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.outputs.views import describe_row
from otel_deadline_processor.web.queries import read_filter, read_limit, read_overview_query, read_position
from otel_deadline_processor.web.reads import Reads


def routes(stage: Stage, reads: Reads) -> list[web.RouteDef]:
    encode = msgspec.json.encode

    async def operation(request: web.Request) -> web.Response:
        return _json(await reads.operation(request, lambda found: encode(describe_operation(found, stage))))

    async def receipts(request: web.Request) -> web.Response:
        return _json(await reads.operation(request, _export))

    async def units(request: web.Request) -> web.Response:
        wanted, most = read_filter(request.query), read_limit(request.query)
        after = read_position(request.query["after"]) if request.query.get("after") else None
        await reads.catch_up()
        rows = await reads.run(lambda reader: reader.newest(wanted, most + 1, after))
        cursor = "-".join(map(str, rows[most - 1][:3])) if len(rows) > most else None
        return _json(encode({"units": list(map(describe_row, rows[:most])), "next": cursor}))

    async def status(request: web.Request) -> web.Response:
        query = read_overview_query(request.query)
        await reads.catch_up()
        return _json(await reads.run(lambda reader: encode(describe_overview(reader, stage, query))))

    return [
        web.get("/api/operations/{id}", operation),
        web.get("/api/operations/{id}/receipts", receipts),
        web.get("/api/units", units),
        web.get("/api/status", status),
    ]


def _export(operation: Operation) -> bytes:
    pinned = {handoff or None: terms for handoff, terms in operation.state.pinned.items()}
    return encode_json(operation.id, sorted(operation.receipts, key=lambda receipt: receipt[:3]), pinned)


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")
