"""The report's page and API, and their parameters."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.durations import read_duration
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.report import Json, Query, describe_report
from otel_deadline_processor.store.totals import HOUR
from otel_deadline_processor.web.page.render import report_page
from otel_deadline_processor.web.queries import read_filter, read_limit
from otel_deadline_processor.web.reads import Reads

_PARAMETERS = ("service", "task", "since", "until", "limit")


def routes(stage: Stage, reads: Reads) -> list[web.RouteDef]:
    async def read(request: web.Request) -> Json:
        query = read_query(request.query, stage.clock.now())
        await reads.catch_up()
        return await reads.run(lambda reader: describe_report(reader, stage, query))

    async def api(request: web.Request) -> web.Response:
        for name in request.query:
            if name not in _PARAMETERS:
                known = ", ".join(_PARAMETERS)
                raise web.HTTPBadRequest(text=f"unknown parameter {name[:64]!a}: the parameters are {known}")
        return web.Response(body=msgspec.json.encode(await read(request)), content_type="application/json")

    async def page(request: web.Request) -> web.Response:
        report = await read(request)
        text = await reads.run(lambda _: report_page(report, request.query))
        return web.Response(text=text, content_type="text/html")

    return [web.get("/api/report", api), web.get("/report", page)]


def read_query(query: Mapping[str, str], now: int) -> Query:
    """The range is widened to whole hours. Raises `HTTPBadRequest` for a value that cannot be read."""
    until = _instant(query, "until", now) if query.get("until") else now + 1
    since = _instant(query, "since", now) if query.get("since") else max(until - 24 * HOUR, 0)
    if since >= until:
        raise web.HTTPBadRequest(text="since must be earlier than until, which is now unless it is given")
    names = {name: query[name] for name in ("service", "task") if name in query}
    return Query(read_filter(names), range(since // HOUR, -(-until // HOUR)), read_limit(query))


def _instant(query: Mapping[str, str], name: str, now: int) -> int:
    text = query[name].strip()
    with suppress(ValueError):
        if not text.isdigit():  # A bare number could be meant as days, a year or a Unix time.
            return max(now - int(read_duration(text) * SECOND), 0)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return min(max(int(seconds) * SECOND, 0), LATEST)
    raise web.HTTPBadRequest(
        text=f"{name} must be a time ago such as 12h or 7d, or a date such as 2026-03-01 or 2026-03-01T09:00Z"
    )
