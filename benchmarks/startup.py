"""The start of the command, beside an interpreter that only imports its argument parser. Times are CPU time."""

import resource
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import Row


def _milliseconds(*arguments: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return 1000 * (used() - before)


def measure() -> Iterator[Row]:
    rounds = [
        (_milliseconds("-m", "otel_deadline_processor", "--help"), _milliseconds("-c", "import typer"))
        for _ in range(5)
    ]
    ours, theirs = map(min, zip(*rounds, strict=True))
    yield Row("`otel-deadline --help`", ours, "ms", "`python -c 'import typer'`", theirs)
