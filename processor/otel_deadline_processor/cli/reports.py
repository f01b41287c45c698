"""What `status` and `explain` print: the page's facts, as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.outputs import headlines, wording
from otel_deadline_processor.outputs.table import line_width, table
from otel_deadline_processor.outputs.wording import Entry, Json, printable

_ROOM_FOR_SERVICES = 100


def status_report(overview: Json, url: str) -> str:
    """The text for an answer to `/api/status` from the stage at `url`."""
    lines = [printable(f"{headlines.headline(overview)}, as of {wording.stamp(overview['judged_at'])}.")]
    if headlines.never_received(overview):
        return "\n".join([*lines, *_first_steps(url)])
    lines += map(_wrapped, filter(None, [wording.hold_notice(overview), *headlines.remarks(overview)]))
    if unknown := headlines.unknown_names(overview):
        lines += (_wrapped(f"{headlines.known_names_lead(key)} {', '.join(unknown[key]) or 'none'}") for key in unknown)
    elif overview["units"]:
        lines += ["", _table(overview["units"])]
    elif not overview.get("former") and not overview["filter"]["all"]:
        lines.append("--all adds older units.")
    if former := overview.get("former"):
        title = headlines.former_title(overview) + ". " if overview["units"] else ""
        remarked = [{**unit, "remarks": [f"matched at {wording.stamp(unit['matched_at'])}"]} for unit in former]
        lines += ["", f"{title}What became of each:", _table(remarked)]
    if overview["next"]:
        if counts := overview["counts"]:
            lines += ["", _wrapped("Current in all: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()))]
        lines += ["", f"For the next page, add --after {printable(overview['next'])}"]
    return "\n".join(lines)


def _first_steps(url: str) -> Iterator[str]:
    yield _wrapped(headlines.where_to_send(url))
    yield headlines.BEFORE_THE_LINES
    yield f"\n{textwrap.indent(headlines.LINES_TO_ADD, '    ')}\n"
    yield _wrapped(headlines.WITHOUT_CODE)


def _table(units: Sequence[Json]) -> str:
    if line_width() >= _ROOM_FOR_SERVICES:
        units = [{**unit, "task": f"{unit['task'] or '-'} ({unit['service'] or '-'})"} for unit in units]
    return table(units, line_width())


def operation_report(operation: Json, handoff_id: str | None, most: int, page: str) -> str:
    """The text for an operation, listing at most `most` units. Raises `SetupError` for an unknown `handoff_id`."""
    entries = wording.outline(operation)
    if not (spotlit := wording.spotlight(entries, handoff_id)):
        raise SetupError("this operation has no such handoff")
    receipts = wording.counted(operation["receipts"], "receipt")
    lines = [_wrapped(f"Operation {operation['operation_id']}: {receipts}")]
    lines.append(f"As of {wording.stamp(operation['judged_at'])}")
    lines += map(_wrapped, filter(None, (wording.hold_notice(operation), wording.dropped_notice(operation))))
    for unit in spotlit:
        lines += ["", *_verdict(unit, operation)]
    if len(entries) > 1:
        lines += ["", "Units", *_tree(entries, most)]
    lines += _calls(operation)
    return "\n".join([*lines, "", "History", *_history(operation, handoff_id), "", f"Timeline: {page}"])


def _calls(operation: Json) -> Iterator[str]:
    def named(unit: Json) -> str:
        ref = f", ref {unit['ref']}" if unit["ref"] else ""
        return f"{_name(unit)} in {wording.service(unit)}{ref}: {unit['verdict']}/{unit['reason']}"

    if caller := operation.get("caller"):  # An older stage sends neither.
        what = named(caller["unit"]) if caller["unit"] else "not known to this stage"
        yield from ("", "Called by", _wrapped(what, f"  {printable(caller['operation_id'])}  "))
    if callees := operation.get("callees"):
        yield from ("", "Called")
        for unit in callees:
            source = f", from handoff {unit['called_from']}" if unit["called_from"] else ""
            yield _wrapped(named(unit) + source, f"  {printable(unit['operation_id'])}  ")
        if operation["more_callees"]:
            yield "  and more"


def _verdict(unit: Json, operation: Json) -> Iterator[str]:
    yield _wrapped(f"{_name(unit)}: {unit['verdict']}/{unit['reason']}")
    fields = [("Why", unit["explanation"]), ("Next", None if unit.get("resolved_at") else unit["next_action"])]
    fields += [("Finding", f"{name}: {wording.finding(name, unit)}") for name in unit["findings"]]
    fields += wording.facts(unit, operation["now"])
    pattern = operation["trace_url"] or "{trace_id}"
    fields += [(name, pattern.replace("{trace_id}", trace)) for name, trace in wording.traces(unit)]
    width = max(10, *(len(name) for name, _ in fields))
    yield from (_wrapped(value, f"  {name:{width}} ") for name, value in fields if value)


def _tree(entries: Sequence[Entry], most: int) -> Iterator[str]:
    for depth, unit in entries[:most]:
        findings = "".join(f" [{name}]" for name in unit["findings"])
        text = f"{_name(unit)}: {unit['verdict']}/{unit['reason']}{findings}; {unit['explanation']}"
        yield _wrapped(text, "  " * (1 + min(depth, 10)), hang=4)
    if len(entries) > most:
        yield f"  and {len(entries) - most:,} more, which --limit or --json shows"


def _history(operation: Json, handoff_id: str | None) -> Iterator[str]:
    transitions, earlier = wording.history(operation, handoff_id)
    if earlier:
        yield f"  {wording.counted(earlier, 'earlier transition')}, which --handoff or --json shows"
    for each in transitions:
        text = " ".join([f"{each['task'] or 'unknown'}: {each['verdict']}/{each['reason']}", *each["findings"]])
        yield _wrapped(text, f"  {wording.stamp(each['at'])}  ")
    for each in operation.get("resolutions", ()):
        yield _wrapped(wording.resolution(each), f"  {wording.stamp(each['at'])}  ")


def _name(unit: Json) -> str:
    task = unit["task"] or "unknown"
    return f"handoff {unit['handoff_id']} {task}" if unit["handoff_id"] else f"run {task}"


def _wrapped(text: str, lead: str = "", *, hang: int = 0) -> str:
    return textwrap.fill(
        printable(text),
        line_width(),
        initial_indent=lead,
        subsequent_indent=" " * (len(lead) + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
