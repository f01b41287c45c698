"""`otel-deadline doctor`, for the list of commands. It reads its own arguments, because it must run without Typer."""

import typer

from otel_deadline_processor.doctor import SUMMARY, main

doctor = typer.Typer()


@doctor.command(
    "doctor",
    help=SUMMARY,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def _doctor(context: typer.Context) -> None:
    raise typer.Exit(main(context.args))
