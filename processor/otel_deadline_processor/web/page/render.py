"""The API's JSON, put into the templates."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any, Final
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.outputs import headlines, report_wording, wording
from otel_deadline_processor.outputs.wording import Json
from otel_deadline_processor.web.page.timeline import Timeline
from otel_deadline_processor.web.queries import one_of, whole_number

ROWS_A_PAGE = 2_000

_SCRIPT: Final = (files(__package__) / "templates" / "refresh.js").read_text(encoding="utf-8")
SCRIPT_HASH: Final = "sha256-" + base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
"""For the Content-Security-Policy, which lets this one script run and no other."""

_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters["printable"] = wording.printable
_templates.tests["needs_person"] = wording.needs_person
_templates.globals.update(
    wording=wording, headlines=headlines, SCRIPT=Markup(_SCRIPT), VERDICTS=VERDICTS, FINDINGS=FINDINGS
)


def overview_page(overview: Json, query: Mapping[str, str], address: str = "") -> str:
    """The list. `address` is the stage's own, for a new stage to tell agents where to send."""
    return _render("overview.html", "./", query, report=overview, address=address)


def matches_page(found: Json, typed: str, query: Mapping[str, str]) -> str:
    """What a search for `typed` has `found`, if that is not exactly one operation."""
    return _render("matches.html", "./", query, found=found, typed=typed[:200], report=None)


def operation_page(operation: Operation, described: Json, query: Mapping[str, str], decisions: object = None) -> str:
    """With `decisions`, the page has the form by which a person resolves or checks the operation."""
    entries = wording.outline(described)
    handoff_id = query.get("handoff", "").lower() or None
    if not (spotlit := wording.spotlight(entries, handoff_id)):
        raise web.HTTPNotFound(text="this operation has no such handoff")
    verdict = one_of(query, "verdict", VERDICTS)
    listed = [entry for entry in entries if verdict in (None, entry.unit["verdict"])]
    pages = max(1, -(-len(listed) // ROWS_A_PAGE))
    page = whole_number(query, "page", default=1, most=pages)
    timeline, units = Timeline(operation), operation.judgement.units
    rows = [
        (depth, unit, timeline.track(units[unit["handoff_id"]]))
        for depth, unit in listed[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE]
    ]
    counts = Counter(unit["verdict"] for _, unit in entries)
    return _render(
        "operation.html",
        "../",
        query,
        report=described,
        top=entries[0].unit,
        spotlit=spotlit,
        decisions=decisions,
        handoff_id=handoff_id,
        counts={name: counts[name] for name in VERDICTS if counts[name]},
        timeline=timeline,
        rows=rows,
        drawn={kind for *_, track in rows for kind in track.kinds()},
        page=page,
        pages=pages,
    )


def report_page(report: Json, query: Mapping[str, str]) -> str:
    return _render("report.html", "./", query, report=report, words=report_wording)


def error_page(error: web.HTTPError, root: str, query: Mapping[str, str]) -> str:
    return _render("error.html", root, query, error=error, report=None)


def linked(query: Mapping[str, str], path: str, **parameters: object) -> str:
    """A link from the page with `query` to `path`. If that page is refreshing, so is the next."""
    given = {name: value for name, value in parameters.items() if value}
    text = urlencode(given | ({"refresh": 1} if _refreshing(query) else {}))
    return f"{path}?{text}" if text else path


def _refreshing(query: Mapping[str, str]) -> bool:
    return query.get("refresh", "") not in ("", "0", "false")


def _render(template: str, root: str, query: Mapping[str, str], **values: Any) -> str:
    """Every link is relative, so that the page works under any prefix of a proxy."""

    def link(**changes: object) -> str:
        """This page with other parameters, from its first row."""
        kept = {name: value for name, value in query.items() if name not in ("after", "page")}
        return "?" + urlencode({name: value for name, value in (kept | changes).items() if value})

    return _templates.get_template(template).render(
        root=root, query=query, link=link, to=partial(linked, query), refreshing=_refreshing(query), **values
    )
