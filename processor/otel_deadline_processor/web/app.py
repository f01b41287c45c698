"""Everything on the HTTP port."""

from aiohttp import web
from aiohttp.typedefs import Handler

from otel_deadline_processor.access import Tokens, foreign_page
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest.intake import Intake
from otel_deadline_processor.ingest.otlp_http import Receiver, sender_of
from otel_deadline_processor.outputs import prometheus
from otel_deadline_processor.web import api, report
from otel_deadline_processor.web.connections import Connections
from otel_deadline_processor.web.decisions import Decisions
from otel_deadline_processor.web.page import routes as page
from otel_deadline_processor.web.page.render import SCRIPT_HASH, error_page
from otel_deadline_processor.web.reads import Reads

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src '{SCRIPT_HASH}'; connect-src 'self'; style-src 'unsafe-inline'; "
        "form-action 'self'; base-uri 'none'"
    ),
    "Referrer-Policy": "same-origin",  # Under `no-referrer`, our own forms would be sent with `Origin: null`.
    "X-Content-Type-Options": "nosniff",
}


def application(
    stage: Stage,
    worker: Worker,
    intake: Intake,
    reads: Reads,
    tokens: Tokens,
    connections: Connections,
    decisions: Decisions,
) -> web.Application:
    """Route receipts to `intake` and queries to `reads`, each behind its token."""
    export = Receiver(intake, tokens).export

    async def metrics(request: web.Request) -> web.Response:
        body = await reads.run(lambda reader: prometheus.exposition(reader.snapshot()))
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE})

    async def alive(request: web.Request) -> web.Response:
        return web.Response(text="ok\n") if worker.alive else web.Response(status=503, text="the worker has died\n")

    async def ready(request: web.Request) -> web.Response:
        return web.Response(status=503, text="the store cannot be written\n") if stage.fault else await alive(request)

    @web.middleware
    async def guard_reads(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Every route needs the read token unless it is listed here, so a new one cannot be left open by mistake."""
        if request.match_info.handler in (export, alive, ready):
            return await handler(request)
        if request.match_info.http_exception and request.method == "POST" and sender_of(request).keeps_receipts:
            return await export(request)  # Receipts, sent to a wrong path.
        response: web.StreamResponse
        try:
            if request.match_info.handler != decisions.from_api:  # It asks for a token of its own.
                _admit(request, tokens)
            response = await handler(request)
        except Unavailable as error:
            response = _error(request, web.HTTPServiceUnavailable(text=str(error)))
        except web.HTTPError as error:
            response = _error(request, error)
        response.headers.update(_HEADERS)
        return response

    app = web.Application(middlewares=[connections.track, guard_reads])
    app.add_routes(
        [
            web.post("/v1/traces", export),  # Found sooner than by the pattern.
            web.route("*", "/v1/{signal:.*}", export),
            web.get("/metrics", metrics),
            web.get("/healthz", alive),
            web.get("/readyz", ready),
            *api.routes(stage, reads),
            *report.routes(stage, reads),
            *page.routes(stage, reads, decisions),
            *decisions.routes(),
        ]
    )
    return app


def _admit(request: web.Request, tokens: Tokens) -> None:
    if not tokens.allow("read", request.headers.get("Authorization", "")):
        raise web.HTTPUnauthorized(
            text="send the read token as `Authorization: Bearer`, or in a browser as the password",
            headers={"WWW-Authenticate": 'Basic realm="otel-deadline"'},
        )
    if not tokens.guards("read") and (why := foreign_page(request.method, request.headers)):
        raise web.HTTPForbidden(text=why)


def _error(request: web.Request, error: web.HTTPError) -> web.Response:
    headers = {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
    if request.path.startswith("/api/"):
        return web.json_response({"error": error.text}, status=error.status, headers=headers)
    if "text/html" in request.headers.get("Accept", ""):
        root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
        text = error_page(error, root, request.query)
        return web.Response(text=text, content_type="text/html", status=error.status, headers=headers)
    return web.Response(text=f"{error.text}\n", status=error.status, headers=headers)
