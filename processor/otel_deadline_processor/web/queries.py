"""Query strings, which the API and the page read alike."""

import re
from collections.abc import Collection, Mapping

from aiohttp import web

from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline_processor import limits
from otel_deadline_processor.engine.labels import OTHER, UNKNOWN
from otel_deadline_processor.outputs.overview import SECTIONS, Query
from otel_deadline_processor.store.units import Filter, Position
from otel_deadline_processor.web.pasted import id_in

_POSITION = re.compile(r"([0-9]{1,19})-([0-9a-f]{32})-([0-9a-f]{16}|)")
_BAD_CURSOR = "after must be the `next` of the page before"
_LIST_PARAMETERS = ("verdict", "finding", "service", "task", "limit", "after")


def refuse_unknown(query: Mapping[str, str], *also_known: str) -> None:
    """Answer 400 to a parameter that a list does not take. Ignoring it would list units that were not asked for."""
    refuse_any(query, *_LIST_PARAMETERS, *also_known)


def refuse_any(query: Mapping[str, str], *known: str) -> None:
    """Answer 400 to any parameter but the `known` ones."""
    for name in query:
        if name not in known:
            takes = f"the parameters are {', '.join(known)}" if known else "this takes none"
            raise web.HTTPBadRequest(text=f"unknown parameter {name[:64]!a}: {takes}")


def read_search(query: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The `ref` and the `trace_id`. An empty one is refused: a script's unset variable must not match every unit."""
    ref, trace_id = query.get("ref"), id_in(query.get("trace_id", ""))
    if ref is not None and not ref.strip():
        raise web.HTTPBadRequest(text="ref must not be empty")
    if "trace_id" in query and len(trace_id or "") < 16:
        raise web.HTTPBadRequest(text="trace_id must be a trace's ID in hex, a traceparent, or a link to the trace")
    return ref, trace_id


def read_filter(query: Mapping[str, str]) -> Filter:
    return Filter(
        verdict=one_of(query, "verdict", VERDICTS),
        finding=one_of(query, "finding", FINDINGS),
        tasks=_label(query.get("task")),
        services=_label(query.get("service")),
    )


def read_overview_query(query: Mapping[str, str], *, strict: bool = True) -> Query:
    """The page is not `strict` about unknown parameters, since mail and chat programs add their own to a link."""
    if strict:
        refuse_unknown(query, "all")
    after = None
    if cursor := query.get("after"):
        section, _, position = cursor.partition("-")
        if section not in SECTIONS:
            raise web.HTTPBadRequest(text=_BAD_CURSOR)
        after = section, read_position(position)
    everything = one_of(query, "all", ("0", "1", "false", "true")) in ("1", "true")
    return Query(read_filter(query), everything, read_limit(query), after)


def read_limit(query: Mapping[str, str]) -> int:
    return whole_number(query, "limit", default=100, most=limits.PAGE_SIZE)


def read_position(text: str) -> Position:
    match = _POSITION.fullmatch(text)
    if not match or int(match[1]) >= 2**63:
        raise web.HTTPBadRequest(text=_BAD_CURSOR)
    return int(match[1]), match[2], match[3]


def whole_number(query: Mapping[str, str], name: str, *, default: int, most: int) -> int:
    text = query.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise web.HTTPBadRequest(text=f"{name} must be a whole number from 1 to {most}")
    return int(text)


def one_of(query: Mapping[str, str], name: str, choices: Collection[str]) -> str | None:
    value = query.get(name) or None
    if value and value not in choices:
        raise web.HTTPBadRequest(text=f"{name} must be one of {', '.join(choices)}")
    return value


def _label(value: str | None) -> tuple[str] | None:
    """Turn a metric label from an alert's link into a filter: `UNKNOWN` matches no name, and `OTHER` matches all."""
    if not value or value.isspace() or value == OTHER:
        return None
    return ("" if value == UNKNOWN else value,)
