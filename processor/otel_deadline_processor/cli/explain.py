"""`otel-deadline explain` and `otel-deadline export`."""

import json
from typing import Annotated

import typer

from otel_deadline_processor.access import DEFAULT_URL
from otel_deadline_processor.cli.remote import Pasted, Url, connect, locate


def explain(
    pasted: Pasted,
    *,
    url: Url = DEFAULT_URL,
    handoff: Annotated[str | None, typer.Option(metavar="ID", help="Explain this handoff, not the run.")] = None,
    limit: Annotated[int, typer.Option(help="The most units to list.", min=1)] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as one line of JSON.")] = False,
) -> None:
    """Say why an operation has its verdict, and what to do next."""
    from otel_deadline_processor.cli.reports import operation_report

    client = connect(url)
    operation, found = locate(
        client, pasted, lambda key, found: (client.get(f"/api/operations/{key}", "details"), found)
    )
    if as_json:
        print(json.dumps(operation))
    else:
        page = f"{client.url}/operations/{operation['operation_id']}"
        print(operation_report(operation, handoff.strip().lower() if handoff else found, limit, page))


def export(pasted: Pasted, *, url: Url = DEFAULT_URL) -> None:
    """Print an operation's receipts as OTLP/JSON, which `replay` reads."""
    client = connect(url)
    print(
        json.dumps(
            locate(client, pasted, lambda key, _: client.get(f"/api/operations/{key}/receipts", "resourceSpans"))
        )
    )
