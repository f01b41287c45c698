"""The page's addresses."""

from urllib.parse import quote

from aiohttp import web

from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.details import describe_operation
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.web.page.render import linked, operation_page, overview_page
from otel_deadline_processor.web.queries import read_overview_query
from otel_deadline_processor.web.reads import Reads


def routes(stage: Stage, reads: Reads) -> list[web.RouteDef]:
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
            return operation_page(found, describe_operation(found, stage), request.query)

        return web.Response(text=await reads.operation(request, present), content_type="text/html")

    async def look_up(request: web.Request) -> web.Response:
        typed = request.query.get("id", "").strip()[:64]
        path = f"operations/{quote(typed, safe='')}" if typed else "./"
        return web.Response(status=303, headers={"Location": linked(request.query, path)})

    return [web.get("/", overview), web.get("/operations", look_up), web.get("/operations/{id}", operation)]
