"""Resolving an operation and recording a person's check, which the API and the page do alike."""

from collections.abc import Callable, Mapping
from typing import Any

from aiohttp import web

from otel_deadline.contract.reading import MalformedReceipt, read_attribute
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline_processor.access import Tokens, foreign_page, from_another_site
from otel_deadline_processor.engine import decisions
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.web.page.render import linked
from otel_deadline_processor.web.reads import Reads
from otel_deadline_processor.web.writes import Writes

_FIELDS = {"resolve": ("note",), "verify": ("verified", "handoff_id", "note")}
_LONGEST_BODY = 8192


class Decisions:
    """`signed` says whether the stage believes only signed receipts."""

    def __init__(self, stage: Stage, reads: Reads, writes: Writes, tokens: Tokens, *, signed: bool) -> None:
        self._stage, self._reads, self._writes, self._tokens = stage, reads, writes, tokens
        self.needs = tokens.needed_to_decide(signed=signed)
        """The token that a decision needs, or None."""
        self.available = self.needs is None or tokens.guards(self.needs)

    def routes(self) -> list[web.RouteDef]:
        path = "/operations/{id}/{decision:resolve|verify}"
        return [web.post(f"/api{path}", self.from_api), web.post(path, self.from_page)]

    async def from_api(self, request: web.Request) -> web.Response:
        """The answer tells nothing of the operation, since the token that allows this may not allow reading."""
        self._admit(request, request.headers.get("Authorization", ""))
        if request.query:
            raise web.HTTPBadRequest(text="this takes no parameters: send a JSON object as the body")
        _limit_body(request)
        try:
            fields = await request.json() if request.body_exists else {}
        except (ValueError, LookupError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise web.HTTPBadRequest(text="the body must be a JSON object")
        known = _FIELDS[request.match_info["decision"]]
        for name in fields.keys() - known:
            raise web.HTTPBadRequest(text=f"unknown field {name[:64]!a}: the fields are {', '.join(known)}")
        return web.json_response(await self._decide(request, fields))

    async def from_page(self, request: web.Request) -> web.Response:
        """The token is typed into the form each time. What a browser sends by itself never allows a decision."""
        _limit_body(request)
        try:
            form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        except (ValueError, LookupError):
            raise web.HTTPBadRequest(text="the form cannot be read") from None
        self._admit(request, f"Bearer {form.get('token', '')}")
        verified = {"passed": True, "failed": False}.get(form.get("result", ""))
        done = await self._decide(request, {**form, "verified": verified})
        back = linked(form, f"../{done['operation_id']}", handoff=done.get("handoff_id"))
        return web.Response(status=303, headers={"Location": back})

    def _admit(self, request: web.Request, authorization: str) -> None:
        if why := from_another_site(request.headers) if self.needs else foreign_page(request.method, request.headers):
            raise web.HTTPForbidden(text=why)
        if not self.available:
            raise web.HTTPForbidden(
                text="this stage takes no decisions until it is started with OTEL_DEADLINE_OPERATOR_TOKEN"
            )
        if self.needs and not self._tokens.allow(self.needs, authorization):
            raise web.HTTPForbidden(text=f"this needs the token in OTEL_DEADLINE_{self.needs.upper()}_TOKEN")

    async def _decide(self, request: web.Request, fields: Mapping[str, Any]) -> dict[str, Any]:
        try:
            note = read_attribute("reason", fields.get("note"))
        except MalformedReceipt:
            raise web.HTTPBadRequest(text=f"note must be text of at most {LABEL_LIMIT} characters") from None
        now = self._stage.clock.now
        if request.match_info["decision"] == "resolve":
            operation, receipts = await self._record(
                request, lambda found: decisions.resolve(found.judgement, now(), note)
            )
            return {"operation_id": operation, "changed": bool(receipts)}

        passed, handoff = fields.get("verified"), fields.get("handoff_id") or None
        if not isinstance(passed, bool):
            raise web.HTTPBadRequest(text="verified must be true or false")
        if handoff is not None and not isinstance(handoff, str):
            raise web.HTTPBadRequest(text="handoff_id must be a string")
        handoff = handoff and handoff.lower()

        def check(found: Operation) -> list[Receipt]:
            if (unit := found.judgement.units.get(handoff)) is None:
                raise web.HTTPNotFound(text=f"this operation has no {'such handoff' if handoff else 'run yet'}")
            return [decisions.check(unit, now(), note, passed=passed)]

        operation, _ = await self._record(request, check)
        return {"operation_id": operation, "handoff_id": handoff, "verified": passed}

    async def _record(
        self, request: web.Request, write: Callable[[Operation], list[Receipt]]
    ) -> tuple[str, list[Receipt]]:
        operation, receipts = await self._reads.operation(request, lambda found: (found.id, write(found)))
        if receipts:
            stored = await self._writes.store(lambda _: Batch({operation: receipts}), lambda: False)
            for cause in stored.refused:
                raise web.HTTPConflict(text=f"nothing was recorded: {cause}")
            await self._reads.catch_up()
        return operation, receipts


def _limit_body(request: web.Request) -> None:
    if request.body_exists and request.content_length is None:
        raise web.HTTPLengthRequired(text="send a Content-Length")
    if (size := request.content_length or 0) > _LONGEST_BODY:
        raise web.HTTPRequestEntityTooLarge(_LONGEST_BODY, size)
