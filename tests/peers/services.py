"""The servers that the tests call. `python -m tests.peers.services PORT` serves all of them, and `stdio` the MCP one.

Each does what its request says: "ok", "fail", "hang" and so on. `seen` keeps what their own code could see.
"""

import asyncio
import sys
from contextlib import asynccontextmanager

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Message, Part, Role, Task, TaskState, TaskStatus
from fastapi import APIRouter, BackgroundTasks, FastAPI, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import InputRequiredResult
from opentelemetry.sdk.trace import TracerProvider
from starlette.applications import Starlette
from starlette.routing import Route

import otel_deadline as od
from otel_deadline.adapters import a2a, mcp
from otel_deadline.adapters.asgi import DeadlineMiddleware

seen = []
gates = {}
"""A request that hangs goes on when the test sets `gates["open"]`."""


async def act(what):
    if what == "fail":
        raise RuntimeError("broken")
    while what == "hang" and not gates.get("open"):
        await asyncio.sleep(0.01)


def web(app=None, *, accepting=True, **options):
    app = app or FastAPI()
    router = APIRouter()

    @router.post("/{what}")
    async def job(what: str, request: Request):
        seen.append({"headers": dict(request.headers), "deadline": (run := od.current()) and run.deadline})
        await act(what)
        return Response("done", int(what) if what.isdecimal() else 200)

    app.include_router(router, prefix="/jobs")

    @app.post("/stream/{what}")
    async def stream(what: str):
        async def pieces():
            yield "first\n"
            await act(what)
            yield "second\n"

        return StreamingResponse(pieces())

    @app.post("/later")
    async def later(background: BackgroundTasks):
        background.add_task(act, "fail")
        return Response(status_code=202)

    @app.post("/flaky")
    async def flaky():
        gates["tries"] = gates.get("tries", 0) + 1
        await act("hang" if gates["tries"] == 1 else "ok")

    @app.post("/redirect")
    async def redirect(to: str):
        return RedirectResponse(to)

    @app.post("/own-run")
    async def own_run():
        with od.run("own", timeout=5, expect=None) as run:
            return run.enforce

    @app.get("/healthz")
    async def health():
        return "ok"

    async def page(request):
        return Response("page")

    app.mount("/teams/{team}", Starlette(routes=[Route("/pages/{page}", page)]))
    if accepting:
        app.add_middleware(DeadlineMiddleware, **options)
    return app


def tools(*, accepting=True, **options):
    server = MCPServer("search")

    @server.tool()
    async def find(what: str, ctx: Context) -> str:
        request = ctx.request_context
        seen.append({"request": (request.params, request.meta), "deadline": (run := od.current()) and run.deadline})
        await act(what)
        return "found"

    @server.tool()
    async def confirm(ctx: Context) -> str | InputRequiredResult:
        return "confirmed" if ctx.request_state else InputRequiredResult(request_state="asked")

    return mcp.accept_handoffs(server, **options) if accepting else server


class Researcher(AgentExecutor):
    async def execute(self, context, event_queue):
        what, state = context.get_user_input(), repr((context.call_context.state, context.metadata, context.message))
        seen.append({"request": state, "deadline": (run := od.current()) and run.deadline})
        if what == "chat":
            await event_queue.enqueue_event(Message(message_id="m", role=Role.ROLE_AGENT, parts=[Part(text="hello")]))
            return
        if context.current_task is None:
            status = TaskStatus(state=TaskState.TASK_STATE_SUBMITTED)
            task = Task(id=context.task_id, context_id=context.context_id, status=status, history=[context.message])
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if what == "sign-in":
            await updater.requires_auth()
            await act("hang")
        await act(what)
        await {"ask": updater.requires_input, "give-up": updater.failed}.get(what, updater.complete)()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card_of(url):
    return AgentCard(
        name="research",
        capabilities=AgentCapabilities(streaming=True),
        supported_interfaces=[
            AgentInterface(url=f"{url}/a2a", protocol_binding="JSONRPC", protocol_version="1.0"),
            AgentInterface(url=f"{url}/rest", protocol_binding="HTTP+JSON", protocol_version="1.0"),
        ],
    )


def agent(url, app=None, *, accepting=True, **options):
    """The agent's card says that it is at `url`."""
    card = card_of(url)
    executor = a2a.accept_handoffs(Researcher(), card.name, **options) if accepting else Researcher()
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    app = app or Starlette()
    app.routes.extend([*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/a2a")])
    app.routes.extend(create_rest_routes(handler, path_prefix="/rest"))
    return app


def everything(url):
    """One application with all three adapters."""
    server = tools()
    mounted = server.streamable_http_app()

    @asynccontextmanager
    async def lifespan(app):
        async with server.session_manager.run():
            yield

    app = web(FastAPI(lifespan=lifespan))
    app.mount("/tools", mounted)
    return agent(url, app)


if __name__ == "__main__":
    TracerProvider().add_span_processor(od.DeadlineSpanProcessor())
    if sys.argv[1] == "stdio":
        tools().run()
    else:
        uvicorn.run(everything(f"http://127.0.0.1:{sys.argv[1]}"), host="127.0.0.1", port=int(sys.argv[1]))
