"""`otel-deadline status`."""

import json
import time
from collections.abc import Callable
from typing import Annotated, Any, Final

import typer

from otel_deadline_processor.access import DEFAULT_URL
from otel_deadline_processor.cli.remote import Url, connect
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.limits import PAGE_SIZE

CANNOT_TELL: Final = 1
"""The same code as any other error, so that a script never takes a fault for a verdict."""
NEEDS_A_PERSON: Final = 3

_WATCH_EVERY = 2


def status(
    *,
    url: Url = DEFAULT_URL,
    verdict: Annotated[str | None, typer.Option(help="Only units with this verdict.")] = None,
    finding: Annotated[str | None, typer.Option(help="Only units with this finding.")] = None,
    service: Annotated[str | None, typer.Option(help="Only this service's units. Part of a name will do.")] = None,
    task: Annotated[str | None, typer.Option(help="Only this task's units. Part of a name will do.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also units that settled over 15 minutes ago.")] = False,
    limit: Annotated[int, typer.Option(help="The most units to list.", min=1, max=PAGE_SIZE)] = 100,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Go on from the end of an earlier list.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing changes until Ctrl-C.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as one line of JSON.")] = False,
) -> None:
    """List a running stage's units, worst first.

    Exits with 0 if none needs a person, 3 if one does, and 1 if it cannot tell: the stage is out of reach, is
    holding its clock, cannot judge some operation, has never had a receipt, or knows no such service or task.
    """
    from otel_deadline_processor.cli.reports import status_report
    from otel_deadline_processor.outputs.headlines import cannot_tell

    client = connect(url)
    filters = {"verdict": verdict, "finding": finding, "service": service, "task": task, "all": int(everything)}

    def ask() -> dict[str, Any]:
        return client.get("/api/status", "needs_person", limit=limit, after=after, **filters)

    def report(overview: dict[str, Any]) -> str:
        return json.dumps(overview) if as_json else status_report(overview, client.url)

    if watch:
        _watch(ask, report, as_json=as_json)
    overview = ask()
    print(report(overview))
    raise typer.Exit(NEEDS_A_PERSON if overview["needs_person"] else CANNOT_TELL if cannot_tell(overview) else 0)


def _watch(ask: Callable[[], dict[str, Any]], report: Callable[[Any], str], *, as_json: bool) -> None:
    """Redraw on a terminal; elsewhere, print again when more than the time has changed. An outage does not end it."""
    from otel_deadline_processor.outputs.screen import Screen

    shown = None
    with Screen(redraw=not as_json) as screen:
        while True:
            try:
                overview = ask()
                text, state = report(overview), overview | {"now": None, "judged_at": None}
            except Unavailable as error:
                state = {"error": str(error)}
                text = json.dumps(state) if as_json else f"Cannot tell: {error}"
            if screen.live:
                screen.show(text)
            elif state != shown:
                screen.say(text if as_json else f"{text}\n")
            shown = state
            time.sleep(_WATCH_EVERY)
