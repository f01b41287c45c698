"""What `replay --policy` prints: each unit's verdict with the policy and without, and a count of the changes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from otel_deadline_processor.outputs.table import line_width, table, verdict_of, wrapped
from otel_deadline_processor.outputs.wording import Json, counted

_ROOM_FOR_BOTH = 110


def changes_table(units: Sequence[Json]) -> str:
    width = line_width()
    beside = width >= _ROOM_FOR_BOTH
    shown = [{**unit, "remarks": list(_remarks(unit, beside=beside))} for unit in units]
    before = ["WITHOUT THE POLICY", *(verdict_of(unit["without_policy"]) for unit in units)] if beside else ()
    changes = Counter(change for unit in units for change in _changes(unit))
    changed = sum(unit["changed"] for unit in units)
    lines = [
        table(shown, width, beside=before),
        "",
        f"The policy changes {changed:,} of {counted(len(units), 'unit')}.",
    ]
    for change, count in changes.most_common():
        lines += wrapped(change, width, f"{count} ", "    ")
    return "\n".join(lines)


def _changes(unit: Json) -> Iterator[str]:
    if verdict_of(unit["without_policy"]) != verdict_of(unit):
        yield f"{verdict_of(unit['without_policy'])} -> {verdict_of(unit)}"
    yield from _lesser_changes(unit)


def _remarks(unit: Json, *, beside: bool) -> Iterator[str]:
    if not beside and verdict_of(unit["without_policy"]) != verdict_of(unit):
        yield f"without the policy: {verdict_of(unit['without_policy'])}"
    yield from _lesser_changes(unit)


def _lesser_changes(unit: Json) -> Iterator[str]:
    """Changes to findings and to earlier alarms, which the two verdicts do not show."""
    before = unit["without_policy"]
    for one, other, verb in ((unit, before, "adds"), (before, unit, "removes")):
        yield from (f"{verb} the finding {name}" for name in one["findings"] if name not in other["findings"])
        for name in one["alarms"] or ():
            if name not in (*other["alarms"], one["verdict"]):
                yield f"{verb} an earlier alarm: {name}"
