"""The page's addresses."""

from aiohttp import web

from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.details import describe_matches, describe_operation
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.web.decisions import Decisions
from otel_deadline_processor.web.page.render import linked, matches_page, operation_page, overview_page
from otel_deadline_processor.web.pasted import find
from otel_deadline_processor.web.queries import read_overview_query
from otel_deadline_processor.web.reads import Reads


def routes(stage: Stage, reads: Reads, decisions: Decisions) -> list[web.RouteDef]:
    async def overview(request: web.Request) -> web.Response:
        query = read_overview_query(request.query, strict=False)
        address = f"{request.scheme}://{request.host}"
        await reads.catch_up()
        text = await reads.run(
            lambda reader: overview_page(describe_overview(reader, stage, query), request.query, address)
        )
        return web.Response(text=text, content_type="text/html")

    async def operation(request: web.Request) -> web.Response:
        def present(found: Operation) -> str:
            return operation_page(found, describe_operation(found, stage), request.query, decisions)

        return web.Response(text=await reads.operation(request, present, with_calls=True), content_type="text/html")

    async def look_up(request: web.Request) -> web.Response:
        if not (typed := request.query.get("id", "").strip()):
            return web.Response(status=303, headers={"Location": linked(request.query, "./")})
        await reads.catch_up()
        matches = await reads.run(lambda reader: find(reader, typed))
        if len(matches) == 1:
            row = matches[0].row
            found = linked(request.query, f"operations/{row.operation}", handoff=row.handoff)
            return web.Response(status=303, headers={"Location": found})
        text = matches_page(describe_matches(matches), typed, request.query)
        return web.Response(text=text, content_type="text/html", status=200 if matches else 404)

    return [web.get("/", overview), web.get("/operations", look_up), web.get("/operations/{id}", operation)]
