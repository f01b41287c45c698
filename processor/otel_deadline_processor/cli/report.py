"""`otel-deadline report`."""

import json
from typing import Annotated

import typer

from otel_deadline_processor.access import DEFAULT_URL
from otel_deadline_processor.cli.remote import Url, connect
from otel_deadline_processor.limits import PAGE_SIZE


def report(
    *,
    url: Url = DEFAULT_URL,
    service: Annotated[str | None, typer.Option(help="Only this service's runs. Part of a name will do.")] = None,
    task: Annotated[str | None, typer.Option(help="Only this task's runs. Part of a name will do.")] = None,
    since: Annotated[
        str | None, typer.Option(help="A time ago such as 7d, or a date. By default, a day before --until.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="A time ago, or a date. By default, now.")] = None,
    limit: Annotated[int, typer.Option(help="The most tasks to list.", min=1, max=PAGE_SIZE)] = 100,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as one line of JSON.")] = False,
) -> None:
    """Show how tasks are doing, and compare one task's service versions.

    Exits with 1 if no run matches.
    """
    from otel_deadline_processor.outputs.report_text import report_text

    answer = connect(url).get("/api/report", "tasks", service=service, task=task, since=since, until=until, limit=limit)
    print(json.dumps(answer) if as_json else report_text(answer))
    raise typer.Exit(0 if answer["tasks"] else 1)
