"""A report in words and rows, for both the page and the terminal. Names in the results still need `printable`."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from otel_deadline_processor.outputs.report import FEWEST_RUNS, Json, decided
from otel_deadline_processor.outputs.wording import counted, span, stamp

OUTCOMES: Final = {
    "undelivered": "did not deliver",
    "verified": "verified",
    "nothing_to_check": "nothing to check",
    "undecided": "undecided",
}

_MOST_TOOLS: Final = 10


class Row(NamedTuple):
    name: str
    cells: list[str]
    remark: str = ""


def percent(share: float | None) -> str:
    """A share that is neither all nor none is never rounded to look so."""
    if share is None:
        return "-"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def minute(instant: str) -> str:
    return stamp(instant)[:16]


def covered(report: Json) -> str:
    return f"Runs that began from {minute(report['since'])} to {minute(report['until'])} UTC."


def expiry_notice(report: Json) -> str | None:
    if not report["expired_through"]:
        return None
    return (
        f"Runs that began up to {stamp(report['expired_through'])} may have expired, and expired runs are not counted. "
        "To report on more, raise --retention."
    )


def nothing_found(report: Json) -> str:
    for key, names in report["names"].items():
        if names["known"]:
            return f"No {key} of that name has a run in this range. These do: {', '.join(names['known'])}"
    return "No stored run matches in this range"


def version_name(column: Json) -> str:
    if column["version"] is None:
        return counted(column["versions"], "earlier version")
    return str(column["version"] or "no version")


def comparisons(task: Json) -> Iterator[str]:
    """A sentence for each version that did worse than another, the latest first."""
    columns = task["by_version"]
    for index, column in reversed(list(enumerate(columns))):
        if better := [n for n, other in enumerate(columns) if other["version"] in column["worse_than"]]:
            other = columns[max((n for n in better if n < index), default=better[0])]
            yield (
                f"{version_name(column)} did worse than {version_name(other)}: "
                f"{percent(column['share_undelivered'])} of {counted(decided(column), 'run')} did not deliver, "
                f"against {percent(other['share_undelivered'])} of {decided(other):,}."
            )


def standing(column: Json) -> str:
    """How a version compares with the others, if there is anything to say."""
    return "worse" if column["worse_than"] else "too few runs" if decided(column) < FEWEST_RUNS else ""


def undelivered_tokens(figures: Json) -> str:
    spent, lost = sum(figures["tokens"].values()), sum(figures["undelivered_tokens"].values())
    return f"{lost:,} ({percent(lost / spent)})" if spent else "-"


def columns_of(task: Json) -> list[Json]:
    """The whole task and then its versions, or its only version."""
    return [task, *task["by_version"]] if len(task["by_version"]) > 1 else list(task["by_version"])


def sections(task: Json) -> dict[str, list[Row]]:
    """The rows of one task's table under their headings, with a cell for each of `columns_of`."""
    columns = columns_of(task)

    def row(name: str, cell: Callable[[Json], str], remark: str = "") -> Row:
        return Row(name, list(map(cell, columns)), remark)

    def runs(name: str, count: Callable[[Json], int], remark: str = "") -> Row:
        return row(name, lambda each: f"{n:,} ({percent(n / each['runs'])})" if (n := count(each)) else "-", remark)

    def counts(key: str, name: str) -> Row:
        return runs(name, lambda each: each[key].get(name, 0))

    def duration(key: str) -> Row:
        return row(f"{key} duration", lambda each: span(each["duration"][key]) if each["duration"][key] else "-")

    def stuck(name: str, how: str) -> Row:
        return runs(name, lambda each: _stuck_runs(each, name, how), how)

    stuck_in = "hung or looped"
    if blind := task.get("loops_unseen"):  # An older stage does not say.
        stuck_in = f"hung or looped (loops cannot be seen in {counted(blind, 'run')})"
    return {
        "Outcome": [
            row("runs", lambda each: f"{each['runs']:,}"),
            row("verified", lambda each: percent(each["share_verified"])),
            row("did not deliver", lambda each: percent(each["share_undelivered"])),
        ],
        "Verdicts": [counts("verdicts", name) for name in task["verdicts"]],
        "Stop causes": [counts("stop_causes", name) for name in task["stop_causes"]],
        "Time": [
            duration("median"),
            duration("p95"),
            runs("took over 80% of the time allowed", lambda each: sum(each["budget_used"][8:])),
            runs("reached the deadline", lambda each: each["budget_used"][-1]),
        ],
        f"Tools in which runs {stuck_in}": [stuck(each["tool"], each["how"]) for each in task["tools"][:_MOST_TOOLS]],
        "Tokens": [
            row("in all", lambda each: f"{n:,}" if (n := sum(each["tokens"].values())) else "-"),
            row("on runs that did not deliver", undelivered_tokens),
        ],
    }


def _stuck_runs(figures: Json, tool: str, how: str) -> int:
    return sum(each["runs"] for each in figures["tools"] if (each["tool"], each["how"]) == (tool, how))
