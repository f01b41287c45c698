"""The commands, one to a module. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from otel_deadline_processor.cli.copy import copy
from otel_deadline_processor.cli.decide import resolve, verify
from otel_deadline_processor.cli.demo import demo
from otel_deadline_processor.cli.doctor import doctor
from otel_deadline_processor.cli.explain import explain, export
from otel_deadline_processor.cli.policy import policy
from otel_deadline_processor.cli.replay import replay
from otel_deadline_processor.cli.report import report
from otel_deadline_processor.cli.serve import serve
from otel_deadline_processor.cli.status import status

# Plain tracebacks: the pretty ones can show local variables, and those may hold secrets.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo, serve, status, report, explain, resolve, verify, export, replay, copy):
    app.command()(command)
app.add_typer(doctor)
app.add_typer(policy)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"otel-deadline {version('otel-deadline')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Can each agent run still deliver a verified result in time, and if it stopped, why?"""
