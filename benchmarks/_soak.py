"""`make soak`: a real agent process feeds a real stage for an hour, and nothing may grow.

Retention is short, so the store reaches its working size early. The stage also pushes its metrics and verdict spans,
and its pages are read throughout. Each figure is the median of a tenth of the samples. The first half is for caches to
fill; the soak fails if the end is above the middle by more than the slack.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks._load import cost, private_settings
from benchmarks._sink import sink
from tests.servers import ROOT, Process, Stage

_SAMPLES = 120
_RETENTION = 20


class Watched(NamedTuple):
    name: str
    slack: float


_WATCHED = (
    Watched("SDK memory, MB", 1),
    Watched("SDK threads and open files", 3),
    Watched("Spool, MB", 0.5),
    Watched("Stage memory, MB", 3),
    Watched("Stage threads and open files", 6),
    Watched("Database, MB", 0.5),
)


def _usage(process: Process) -> tuple[float, float]:
    if not process.running:
        raise RuntimeError(f"the {process.name} has ended")
    seen = psutil.Process(process.pid)
    return seen.memory_info().rss / 1e6, seen.num_threads() + seen.num_fds()


def _spooled(agent: Process) -> float:
    size = 0
    for path in agent.folder.glob("spool/*/*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 1e6


def _sample(agent: Process, stage: Stage) -> tuple[float, ...]:
    """In the order of `_WATCHED`."""
    stage.get("/")
    for unit in stage.units(limit=1):
        stage.operation(unit["operation_id"])
    return *_usage(agent), _spooled(agent), *_usage(stage), stage.metric("agent_run_stage_store_size_bytes") / 1e6


def growth(samples: Sequence[Sequence[float]]) -> list[str]:
    """Print the table, and name what grew."""
    tenth, grown = len(samples) // 10, []
    print("| | Start | Middle | End | Slack |\n|---|---|---|---|---|")
    for watched, series in zip(_WATCHED, zip(*samples, strict=True), strict=True):
        start, middle, end = (statistics.median(series[at : at + tenth]) for at in (0, 9 * tenth // 2, 9 * tenth))
        print(f"| {watched.name} | {start:.1f} | {middle:.1f} | {end:.1f} | {watched.slack} |")
        if end > middle + watched.slack:
            grown.append(f"{watched.name} grew from {middle:.1f} to {end:.1f}")
    return grown


def soak(seconds: float, rate: float) -> list[str]:
    """Return the faults."""
    samples = []
    with sink() as export, Stage("--retention", _RETENTION, "--export", export) as stage:
        agent = Process([sys.executable, "-m", "benchmarks._soak_agent", rate], name="agent")
        spool = agent.folder / "spool"
        agent.env = {"PYTHONPATH": ROOT, "OTEL_DEADLINE_ENDPOINT": stage.url, "OTEL_DEADLINE_SPOOL": spool}

        def watch() -> None:
            for _ in range(_SAMPLES):
                time.sleep(seconds / _SAMPLES)
                samples.append(_sample(agent, stage))

        with agent:
            took = cost(watch, agent.pid, stage.pid)
        taken = stage.metric("agent_run_stage_receipts_total", result="taken")
        expired = stage.metric("agent_run_stage_expired_total")
    faults = growth(samples)
    print(
        f"\n{took.seconds / 60:.0f} minutes, {taken:,.0f} receipts, {expired:,.0f} operations expired,"
        f" {took.cpu_seconds / took.seconds:.0%} of one core."
    )
    if expired < rate * (took.seconds - 3 * _RETENTION):
        faults.append(f"only {expired:,.0f} of {rate * took.seconds:,.0f} operations reached the stage and expired")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser("make soak ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--rate", type=float, default=15, help="runs a second")
    options = parser.parse_args()
    if options.minutes < 2 or options.rate <= 0:
        parser.error("--minutes must be at least 2, for retention to take effect, and --rate above 0")
    with private_settings():
        sys.exit("\n".join(soak(options.minutes * 60, options.rate)) or 0)


if __name__ == "__main__":
    main()
