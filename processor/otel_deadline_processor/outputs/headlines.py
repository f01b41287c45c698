"""What the page and `status` say about a list of units, from the answer to `/api/status`.

None of it is an all-clear unless the stage has looked at some unit that was asked about. The fields that an older stage
does not send are read with `get`.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

from otel_deadline.judge import VERDICTS
from otel_deadline_processor.outputs.wording import Json, counted, needs_person

BEFORE_THE_LINES: Final = "Then add these lines, where `provider` is your TracerProvider:"
LINES_TO_ADD: Final = """\
import otel_deadline as od

provider.add_span_processor(od.DeadlineSpanProcessor())

with od.run("my-task", timeout=300, expect=None):
    ...  # Your agent"""
WITHOUT_CODE: Final = (
    "With Pydantic AI, the OpenAI Agents SDK or LangGraph, you can instead run `opentelemetry-instrument python app.py`"
)

MOST_FORMER: Final = 20
_MOST_MATCHES_NAMED = 10
_HEALTHY: Final = {
    "no_deadline": "It is running normally. It has no deadline, so the stage cannot say whether it will be in time",
    "no_estimate": "It is running normally. It has no estimate, so the stage cannot say whether it will be in time",
}


def never_received(overview: Json) -> bool:
    """Whether the stage has never had a receipt."""
    return overview.get("ever_received") is False


def where_to_send(url: str) -> str:
    """What to do about a stage at `url` that has never had a receipt."""
    setting = f"OTEL_DEADLINE_ENDPOINT={url}"
    return f"No agent is being watched. In each agent's environment, run `otel-deadline doctor`, or set `{setting}`"


def unknown_names(overview: Json) -> dict[str, list[str]]:
    """For `service` and `task`, if what was typed matches nothing, the names that the stage knows."""
    return {key: found["known"] for key, found in overview.get("names", {}).items() if not found["matched"]}


def cannot_tell(overview: Json) -> bool:
    """Whether a list with nothing urgent in it would prove nothing."""
    return bool(overview["holding"] or overview.get("set_aside") or never_received(overview) or unknown_names(overview))


def headline(overview: Json) -> str:
    """One line on whether the units that the filters select need a person."""
    wanted = overview["filter"]
    if never_received(overview):
        return "This stage has never had a receipt"
    for key in unknown_names(overview):
        return f'No {key} matches "{wanted[key]}"'
    former = overview.get("former")
    if former and not overview["units"]:
        urgent = sum(unit["current"] and needs_person(unit) for unit in former)
        return former_title(overview) + (f", and {urgent} still {_need(urgent)} a person" if urgent else "")
    if overview["needs_person"]:
        if (urgent := overview.get("needing_person", 0)) and not wanted["all"]:
            return f"{counted(urgent, 'unit')} {_need(urgent)} a person"
        return "Some of these need a person, or did" if wanted["all"] else "Some of these need a person"
    if aside := overview.get("set_aside"):
        return f"{counted(aside, 'operation')} cannot be judged: the stage's log says which, and why"
    if overview["holding"]:
        return "Cannot tell whether anything needs a person"
    if overview.get("loops_unseen"):
        return "Nothing is known to need a person, but some loops cannot be seen"
    if not any(wanted.values()):
        return "Nothing needs a person"
    if overview["units"]:
        return "Nothing here needs a person"
    return f"No {'stored' if wanted['all'] else 'current'} unit matches"


def _need(count: int) -> str:
    return "needs" if count == 1 else "need"


def former_title(overview: Json) -> str:
    """What the units in `former` have in common."""
    key = "finding" if overview["filter"]["finding"] else "verdict"
    count = len(overview["former"])
    units = f"At least {count} units" if count >= MOST_FORMER else counted(count, "unit")
    return f"{units} had the {key} {overview['filter'][key]} earlier"


def remarks(overview: Json) -> Iterator[str]:
    """A sentence for each filter that was not taken to the letter, and one if the list could be missing a loop."""
    for key, found in overview.get("names", {}).items():
        if names := found["matched"]:
            yield f'The {key} "{overview["filter"][key]}" matches {_some(names)}.'
    if tasks := overview.get("loops_unseen"):
        yield f"Loops cannot be seen in {_some(tasks)}. Have the agent's spans record tool arguments and results."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_MATCHES_NAMED:,} more" if names[_MOST_MATCHES_NAMED:] else ""
    return ", ".join(names[:_MOST_MATCHES_NAMED]) + more


def known_names_lead(key: str) -> str:
    """What comes before the known names of this kind, `service` or `task`."""
    return f"Known {key}s:"


class Group(NamedTuple):
    """What the units under one heading share."""

    verdict: str
    urgent: bool
    meaning: str
    next_action: str | None


def groups(units: list[Json]) -> dict[Group, list[Json]]:
    """The units by verdict and next action, in the order in which they are listed."""
    grouped: dict[Group, list[Json]] = {}
    for unit in units:
        verdict, urgent = VERDICTS[unit["verdict"]], needs_person(unit)
        if unit.get("resolved_at"):
            grouped.setdefault(Group(unit["verdict"], False, "Resolved by a person", None), []).append(unit)
            continue
        if urgent and not verdict.needs_person:
            meaning = f"{verdict.meaning}, but a finding needs a person"
        else:
            meaning = verdict.meaning if unit["findings"] else _HEALTHY.get(unit["reason"], verdict.meaning)
        grouped.setdefault(Group(unit["verdict"], urgent, meaning, unit["next_action"]), []).append(unit)
    return grouped
