"""The JSON API."""

import re

import msgspec
from aiohttp import web

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.liveness import UNTRUSTED
from otel_deadline_processor.engine.reader import Operation, Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.ingest import encode_json
from otel_deadline_processor.outputs.details import describe_matches, describe_operation
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.outputs.views import describe_row, instant
from otel_deadline_processor.store.records import UnitRow, WorkerRow
from otel_deadline_processor.store.units import matches
from otel_deadline_processor.web.pasted import find, having
from otel_deadline_processor.web.queries import (
    read_filter,
    read_limit,
    read_overview_query,
    read_position,
    read_search,
    refuse_any,
    refuse_unknown,
)
from otel_deadline_processor.web.reads import Reads


def routes(stage: Stage, reads: Reads) -> list[web.RouteDef]:
    encode = msgspec.json.encode

    async def operation(request: web.Request) -> web.Response:
        refuse_any(request.query)
        return _json(
            await reads.operation(request, lambda found: encode(describe_operation(found, stage)), with_calls=True)
        )

    async def receipts(request: web.Request) -> web.Response:
        refuse_any(request.query)
        return _json(await reads.operation(request, _export))

    async def units(request: web.Request) -> web.Response:
        refuse_unknown(request.query, "ref", "trace_id")
        wanted, most = read_filter(request.query), read_limit(request.query)
        after = read_position(request.query["after"]) if request.query.get("after") else None
        ref, trace_id = read_search(request.query)

        def read(reader: Reader) -> list[UnitRow]:
            if not (ref or trace_id):
                return reader.newest(wanted, most + 1, after)
            found = having(reader, ref, trace_id)
            return [row for row in found if matches(row, wanted) and (after is None or row[:3] < after)]

        await reads.catch_up()
        rows = await reads.run(read)
        cursor = "-".join(map(str, rows[most - 1][:3])) if len(rows) > most else None
        return _json(encode({"units": list(map(describe_row, rows[:most])), "next": cursor}))

    async def search(request: web.Request) -> web.Response:
        refuse_any(request.query, "q")
        if not (pasted := request.query.get("q", "").strip()):
            raise web.HTTPBadRequest(text="q must be a ref, or the ID of an operation, a handoff or a trace")
        await reads.catch_up()
        return _json(encode(describe_matches(await reads.run(lambda reader: find(reader, pasted)))))

    async def status(request: web.Request) -> web.Response:
        query = read_overview_query(request.query)
        await reads.catch_up()
        return _json(await reads.run(lambda reader: encode(describe_overview(reader, stage, query))))

    async def worker(request: web.Request) -> web.Response:
        refuse_any(request.query)
        worker_id = request.match_info["id"].lower()
        if not re.fullmatch("[0-9a-f]{16}", worker_id):
            raise web.HTTPNotFound(text="a worker's ID is 16 hex digits")
        if row := await reads.run(lambda reader: reader.worker(worker_id)):
            return _json(encode(_describe_worker(row)))
        raise web.HTTPNotFound(text="no such worker: nothing of it has arrived, or it has expired")

    return [
        web.get("/api/operations/{id}", operation),
        web.get("/api/operations/{id}/receipts", receipts),
        web.get("/api/units", units),
        web.get("/api/search", search),
        web.get("/api/workers/{id}", worker),
        web.get("/api/status", status),
    ]


def _export(operation: Operation) -> bytes:
    pinned = {handoff or None: terms for handoff, terms in operation.state.pinned.items()}
    return encode_json(
        operation.id, sorted(operation.receipts, key=lambda receipt: receipt[:3]), pinned, operation.state.answers
    )


def _describe_worker(row: WorkerRow) -> dict[str, object]:
    return {
        "worker_id": row.worker.removeprefix(UNTRUSTED),
        "trusted": not row.worker.startswith(UNTRUSTED),
        "last_heard": instant(row.heard),
        "clock_lag": None if row.least_lag is None else row.least_lag / SECOND,
        "through_collector": bool(row.through_collector),
        "lost": row.lost_at is not None,
        "exited": bool(row.exited),
    }


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")
