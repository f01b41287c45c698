"""What the commands that ask a running stage have in common."""

import io
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from otel_deadline_processor.cli.options import option
from otel_deadline_processor.errors import SetupError

if TYPE_CHECKING:
    from otel_deadline_processor.client import Client


_T = TypeVar("_T")

Url = Annotated[str, option("url", "The stage's HTTP address.")]
Pasted = Annotated[
    str, typer.Argument(metavar="ID", help="A ref, a trace or handoff ID, or an operation's ID or its start.")
]


def connect(url: str) -> "Client":
    """A client for the stage at `url`, with the environment's read token. Raises `SetupError` for a bad one."""
    from otel_deadline_processor.access import read_token
    from otel_deadline_processor.client import Client

    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels are in any script, whatever the terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Client(url, read_token("read") or read_token("operator"))


def locate(client: "Client", pasted: str, use: Callable[[str, str | None], _T], shortest_prefix: int = 0) -> _T:
    """Call `use` with the IDs of the operation and the handoff that `pasted` stands for, and return its result.

    Raises `SetupError` if nothing matches, if several operations do, or if only a prefix does that is too short.
    """
    from otel_deadline_processor.client import NotFound
    from otel_deadline_processor.outputs.table import line_width, table
    from otel_deadline_processor.outputs.wording import NO_MATCH, stamp

    if not (pasted := pasted.strip()):
        raise typer.BadParameter("the ID is empty; `otel-deadline status` lists the operations")
    if re.fullmatch("[0-9a-f]{32}", pasted.lower()):
        try:
            return use(pasted.lower(), None)
        except NotFound as error:
            if "no such operation" not in str(error):
                raise
    found = client.get("/api/search", "matches", q=pasted[:2000])
    if not (matches := found["matches"]):
        raise NotFound(NO_MATCH[0].lower() + NO_MATCH[1:])
    if len(matches) > 1:
        dated = [{**unit, "remarks": [f"began at {stamp(unit['began_at'])}"]} for unit in matches]
        print(table(dated, line_width()), file=sys.stderr)
        raise SetupError(f"{'over ' if found['more'] else ''}{len(matches)} operations match: give the ID of one")
    [unit] = matches
    if unit["matched_by"] == "prefix" and len(re.findall("[0-9a-f]", pasted.lower())) < shortest_prefix:
        raise SetupError(f"if you mean {unit['operation_id']}, give at least {shortest_prefix} digits of that")
    return use(unit["operation_id"], unit["handoff_id"])
