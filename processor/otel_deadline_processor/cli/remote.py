"""What the commands that ask a running stage have in common."""

import io
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from otel_deadline_processor.cli.options import option

if TYPE_CHECKING:
    from otel_deadline_processor.client import Client


def _operation_id(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", text := text.strip().lower()):
        raise typer.BadParameter("an operation's ID is 32 hex digits; `otel-deadline status` lists them")
    return text


Url = Annotated[str, option("url", "The stage's HTTP address.")]
OperationId = Annotated[str, typer.Argument(metavar="ID", help="An operation's ID.", callback=_operation_id)]


def connect(url: str) -> "Client":
    """A client for the stage at `url`, with the environment's read token. Raises `SetupError` for a bad one."""
    from otel_deadline_processor.access import read_token
    from otel_deadline_processor.client import Client

    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels are in any script, whatever the terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    return Client(url, read_token("read"))
