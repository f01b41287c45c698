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
    """Print the terms that the stage has learned, as a policy file."""
    from otel_deadline_processor.engine.policy.file import write_task
    from otel_deadline_processor.engine.policy.learning import RUNS_FOR_ESTIMATE, learn, samples
    from otel_deadline_processor.outputs.views import instant
    from otel_deadline_processor.store import observations
    from otel_deadline_processor.store.database import connect

    with closing(connect(db)) as store:
        store.check()
        now, observed = store.now(), samples(observations.read(store))
    print(f'version = "learned-{str(instant(now))[:10]}"')
    learned = {task: terms for task in sorted(observed) if (terms := learn(observed[task], now))}
    for task, terms in learned.items():
        basis = ", ".join(f"{observed[task][term].size:,} for {term}" for term in terms)
        print(f"\n# Units observed: {basis}.\n{write_task(task, terms)}", end="")
    if not learned:
        print(f"\n# Nothing is learned yet: a task needs {RUNS_FOR_ESTIMATE} settled units.")


@policy.command()
def check(file: Annotated[Path, typer.Argument(help="A policy file.")]) -> None:
    """Read a policy file as `serve` would, and name any fault."""
    from otel_deadline_processor.engine.policy.file import PolicyFile

    print(f"{file}: no faults; tasks with terms: {len(PolicyFile.load(file).tasks)}")
