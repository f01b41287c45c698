"""`otel-deadline explain` and `otel-deadline export`."""

import json
from typing import Annotated

import typer

from otel_deadline_processor.access import DEFAULT_URL
from otel_deadline_processor.cli.remote import OperationId, Url, connect


def explain(
    operation_id: OperationId,
    *,
    url: Url = DEFAULT_URL,
    handoff: Annotated[str | None, typer.Option(metavar="ID", help="Explain this handoff, not the run.")] = None,
    limit: Annotated[int, typer.Option(help="The most units to list.", min=1)] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as one line of JSON.")] = False,
) -> None:
    """Say why an operation has its verdict, and what to do next."""
    from otel_deadline_processor.cli.reports import operation_report

    client = connect(url)
    path = f"/operations/{operation_id}"
    operation = client.get(f"/api{path}", "details")
    if as_json:
        print(json.dumps(operation))
    else:
        print(operation_report(operation, handoff and handoff.strip().lower(), limit, client.url + path))


def export(operation_id: OperationId, *, url: Url = DEFAULT_URL) -> None:
    """Print an operation's receipts as OTLP/JSON, which `replay` reads."""
    print(json.dumps(connect(url).get(f"/api/operations/{operation_id}/receipts", "resourceSpans")))
