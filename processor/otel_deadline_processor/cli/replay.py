"""`otel-deadline replay`: the options. The work is in `replaying`, so that `--help` imports none of it."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer


def replay(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="OTLP/JSON, plain or gzipped. With -, or none, standard input is read."),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="INSTANT",
            help="Judge as of this instant, such as 2026-01-31T12:00:00Z, and ignore later receipts. Default: now.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line, not a table.")] = False,
    read_spans: Annotated[
        bool, typer.Option("--read-spans", help="Also judge agents that left only their usual spans.")
    ] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Judge with this policy file, and show what it changes.")
    ] = None,
    keys: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check signatures against this key file, as the stage would.")
    ] = None,
) -> None:
    """Judge saved OTLP/JSON files, with no stage running."""
    from otel_deadline.contract.reading import read_instant
    from otel_deadline_processor.cli.replaying import replay_files
    from otel_deadline_processor.engine.policy.file import PolicyFile
    from otel_deadline_processor.ingest import Keys

    if not files and sys.stdin.isatty():
        raise typer.BadParameter("name a file, or pipe one in", param_hint="FILE")
    try:
        now = time.time_ns() if at is None else read_instant(at)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--at") from None
    proposed = PolicyFile.load(policy) if policy else None
    replay_files(
        files or ["-"],
        now,
        keys=Keys.load(keys) if keys else None,
        as_json=as_json,
        policy=proposed,
        read_spans=read_spans,
    )
