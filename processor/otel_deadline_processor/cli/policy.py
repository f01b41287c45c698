"""`otel-deadline policy`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from otel_deadline_processor.cli.options import option
from otel_deadline_processor.engine.settings import Settings

policy = typer.Typer(name="policy", help="Work with terms by task.", no_args_is_help=True, rich_markup_mode=None)


@policy.command()
def suggest(db: Annotated[str, option("db", "The stage's database. The stage may be running.")] = Settings.db) -> None:
    """Print the estimates that the stage has learned, as a policy file."""
    from otel_deadline_processor.engine.policy.file import write_task
    from otel_deadline_processor.engine.policy.learning import FEWEST_UNITS, histories
    from otel_deadline_processor.outputs.views import instant
    from otel_deadline_processor.store import observations
    from otel_deadline_processor.store.database import connect

    with closing(connect(db)) as store:
        store.check()
        now, observed = store.now(), histories(observations.read(store))
    print(f'version = "learned-{str(instant(now))[:10]}"')
    learned = False
    for task, by_service in sorted(observed.items()):
        # A file gives a task one estimate. The lowest of its services' is the one that raises no false alarm.
        if known := [(each.estimate, each.worked.size) for each in by_service.values() if each.estimate is not None]:
            (estimate, units), learned = min(known), True
            print(f"\n# From {units:,} units. Stated here, it warns whenever it does not fit in the time left.")
            print(write_task(task, {"estimate": estimate}), end="")
    if not learned:
        print(f"\n# Nothing is learned yet: a task needs {FEWEST_UNITS} settled units in one service.")


@policy.command()
def check(file: Annotated[Path, typer.Argument(help="A policy file.")]) -> None:
    """Read a policy file as `serve` would, and name any fault."""
    from otel_deadline_processor.engine.policy.file import PolicyFile

    print(f"{file}: no faults; tasks with terms: {len(PolicyFile.load(file).tasks)}")
