"""What the page and the terminal say. Both start from the API's JSON and come through here, so they cannot disagree."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

from otel_deadline.judge import FINDINGS, URGENT_FINDINGS, VERDICTS

Json = Mapping[str, Any]

RANK: Final = {verdict: rank for rank, verdict in enumerate(VERDICTS)}

NO_MATCH: Final = (
    "No such operation: nothing has that ref, trace ID, handoff ID or operation ID. Its receipts may not have "
    "arrived, or it may have expired."
)

_MOST_SPOTLIT = 3
_MOST_WAITS = 3
_MOST_HISTORY = 100


def needs_person(unit: Json) -> bool:
    """Whether the unit's verdict, or one of its findings, calls for a person, and none has resolved it."""
    if unit.get("resolved_at"):
        return False
    verdict = VERDICTS.get(unit["verdict"])  # A newer stage may have more.
    return bool(verdict and verdict.needs_person) or any(finding in URGENT_FINDINGS for finding in unit["findings"])


def deployment(unit: Json) -> str:
    """The version, environment and instance of the process that runs the unit, as far as they are known."""
    return ", ".join(unit[key] for key in ("version", "environment", "instance") if unit.get(key))


def services(unit: Json) -> str:
    """The unit's service, and its worker's if that is another."""
    name, worker = unit["service"] or "unknown", unit.get("worker_service")
    return f"{name} to {worker}" if worker and worker != unit["service"] else name


def service(unit: Json) -> str:
    """The unit's services and its deployment."""
    return f"{services(unit)} ({where})" if (where := deployment(unit)) else services(unit)


def resolution(each: Json) -> str:
    return "resolved by a person" + (f": {each['note']}" if each["note"] else "")


def finding(name: str, unit: Json) -> str:
    """What the finding means and, unless that is the unit's next action already, what to do about it."""
    action = URGENT_FINDINGS.get(name)
    return FINDINGS.get(name, "") + (f". {action}" if action and action != unit["next_action"] else "")


def traces(unit: Json) -> list[tuple[str, str]]:
    """The unit's traces, each as a caption and an ID. The worker's come first, and the sender's last."""
    sender = unit["sender_trace_id"]
    own = [("Trace", trace) for trace in unit["trace_ids"] if trace != sender]
    return [*own, ("Sent from", sender)] if sender else own


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey or hide: escape sequences, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A duration in its two largest units."""
    if abs(seconds) < 9.95:
        return f"{round(abs(seconds), 1 if abs(seconds) >= 1 else 3):g} s"
    whole = round(abs(seconds))
    for size, unit, part_size, part in ((86_400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if whole >= size:
            rest = whole % size // part_size
            return f"{whole // size} {unit}" + (f" {rest} {part}" if rest else "")
    return f"{whole} s"


def stamp(instant: str) -> str:
    return f"{instant[:10]} {instant[11:19]} UTC"


def between(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def relative(instant: str, now: str) -> str:
    seconds = round(between(now, instant))
    return f"in {span(seconds)}" if seconds > 0 else f"{span(seconds)} ago" if seconds else "just now"


def hold_notice(report: Json) -> str | None:
    """Why timers are standing still, if they are."""
    if not report["holding"]:
        return None
    if report.get("awaiting_backlog") and not report["store_down"]:
        return (
            "The stage's store is new, and senders may still have receipts waiting for it. Until those have had time "
            "to come, an earlier run that has stalled, been orphaned or passed its deadline does not show it."
        )
    cause = "its store cannot be written" if report["store_down"] else "receipts may be stuck on their way"
    return (
        f"The stage is holding its clock at {stamp(report['judged_at'])}, "
        f"{span(round(between(report['judged_at'], report['now'])))} behind, because {cause}. "
        "A run that has stalled, been orphaned or passed its deadline since then does not show it yet."
    )


class Entry(NamedTuple):
    depth: int
    unit: Json
    """The unit's objects from the API's `units` and `details`, merged."""


def outline(operation: Json) -> list[Entry]:
    """The units as a tree, depth first. Siblings with something urgent in or under them come first, then by time."""
    units = {
        unit["handoff_id"]: {**unit, **details}
        for unit, details in zip(operation["units"], operation["details"], strict=True)
    }
    children: dict[str | None, list[Json]] = {}
    parents: dict[str | None, str | None] = {}
    roots: list[Json] = []
    for key, unit in units.items():  # Parents come first, so a parent not yet seen is missing or on a cycle.
        if key is not None and unit["parent_id"] in children:
            parents[key] = unit["parent_id"]
            children[unit["parent_id"]].append(unit)
        else:
            roots.append(unit)
        children[key] = []
    urgency = {key: RANK[unit["verdict"]] if needs_person(unit) else len(RANK) for key, unit in units.items()}
    for key, parent in reversed(parents.items()):
        urgency[parent] = min(urgency[parent], urgency[key])

    def last_first(siblings: list[Json], depth: int) -> list[Entry]:
        def place(unit: Json) -> tuple[bool, int, datetime]:
            return bool(unit["handoff_id"]), urgency[unit["handoff_id"]], datetime.fromisoformat(unit["began_at"])

        return [Entry(depth, unit) for unit in sorted(siblings, key=place)[::-1]]

    entries, pending = [], last_first(roots, 0)
    while pending:
        entries.append(entry := pending.pop())
        pending += last_first(children[entry.unit["handoff_id"]], entry.depth + 1)
    return entries


def spotlight(entries: Sequence[Entry], handoff_id: str | None) -> list[Json]:
    """The units to explain in full: `handoff_id` if given, or else the run and its worst few handoffs."""
    if handoff_id:
        return [unit for _, unit in entries if unit["handoff_id"] == handoff_id]
    first, *rest = (unit for _, unit in entries)
    inherited = first["verdict"] if first["reason"] == "handoff" else None
    causes = [
        unit
        for unit in rest
        if needs_person(unit) or unit.get("resolved_at") or unit["verdict"] == inherited != "complete"
    ]
    causes.sort(key=lambda unit: (unit["reason"] == "handoff", RANK[unit["verdict"]]))
    return [first, *causes[:_MOST_SPOTLIT]]


def facts(unit: Json, now: str) -> Iterator[tuple[str, str]]:
    """A unit's record, as names and values."""

    def when(instant: str) -> str:
        return f"{stamp(instant)} ({relative(instant, now)})"

    terms = unit["terms"]
    who, began = ("Sender", "Delegated") if unit["handoff_id"] else ("Service", "Started")
    if unit["task"] is None:  # Its `started` or `delegated` is missing, so these are of whichever receipt is first.
        who, began = "Service", "First seen"
    if unit.get("ref"):
        yield "Ref", unit["ref"]
    if unit.get("resolved_at"):
        yield "Resolved", when(unit["resolved_at"])
    yield who, unit["service"] or "unknown"
    yield began, when(unit["began_at"])
    if unit["handoff_id"]:
        yield "Accepted", when(unit["accepted_at"]) if unit["accepted_at"] else "no"
        if unit["worker_service"]:
            yield "Worker", unit["worker_service"]
    yield from ((key.capitalize(), unit[key]) for key in ("version", "environment", "instance") if unit.get(key))
    yield "Deadline", when(unit["deadline"]) if unit["deadline"] else "none"
    if progress := unit["progress"]:
        last = f"; the last at {when(progress['last_change'])}" if progress["last_change"] else ""
        repeats = f"; {counted(progress['repeats'], 'repeat')}" if progress["repeats"] else ""
        yield "Progress", f"{counted(progress['changes'], 'change')}{last}{repeats}"
        if progress.get("in_a_row"):  # An older stage sends neither this, nor the call, the worker or the error.
            yield "Repeats", repeated(progress["in_a_row"], progress["tool"])
    if unit.get("loops_unseen"):
        yield "Loops", "cannot be seen; have the agent's spans record tool arguments and results"
    if call := unit.get("open_call"):
        if call["kind"]:
            allowed = "" if call["timeout"] is None else f"; allowed {span(call['timeout'])}"
            yield "Call", f"{call_name(call['kind'], call['name'])}, open since {when(call['began_at'])}{allowed}"
        if call["function"]:
            yield "Function", call["function"]
    if (worker := unit.get("worker")) and worker["last_heard"]:
        yield "Process", f"{'lost; ' if worker['lost'] else ''}last heard from at {when(worker['last_heard'])}"
    for wait in sorted(unit["waits"], key=lambda wait: wait["closed_at"] is None)[-_MOST_WAITS:]:
        yield "Waited" if wait["closed_at"] else "Waiting", _wait(wait, now)
    if unit["stopped_at"]:
        steps = "" if unit["steps"] is None else f" after {counted(unit['steps'], 'step')}"
        condition = f" ({unit['stop_condition']})" if unit["stop_condition"] else ""
        cause = unit["stop_cause"] or "an unknown cause"
        yield "Stopped", f"{relative(unit['stopped_at'], now)}, by {cause}{condition}{steps}"
    if error := unit.get("stop_error"):
        yield "Exception", error
    if unit["rejected_because"]:
        yield "Rejected", unit["rejected_because"]
    if expected := terms.get("outcome.expected"):
        yield "Expects", expected
    if check := unit["check"]:
        result = "passed" if check["verified"] else f"failed ({check['reason']})" if check["reason"] else "failed"
        yield "Check", f"{result} {relative(check['at'], now)}, by the {check['source']}"
    limits = ("estimate", "margin", "stall_after", "accept_within", "verify_within")
    yield "Terms", ", ".join(f"{name} {span(terms[name])}" for name in limits if name in terms)
    for name, term in (("Policy", "policy.version"), ("Estimator", "estimate.version")):
        if terms.get(term):
            yield name, terms[term]


def call_name(kind: str, name: str | None) -> str:
    return f"{kind} {name}" if name else f"a {kind} call"


def repeated(times: int, tool: str | None) -> str:
    """A streak of reports that brought nothing new, all of them from `tool` if that is given."""
    return f"{times + 1:,} calls of {tool} with the same result" if tool else f"{counted(times, 'repeat')} in a row"


def _wait(wait: Json, now: str) -> str:
    parts = [f"{wait['kind']} {wait['name'] or ''}".strip()]
    if wait["owner"] or wait["kind"] == "approval":
        parts.append(f"owner {wait['owner']}" if wait["owner"] else "no owner")
    if wait["closed_at"]:
        parts.append(f"for {span(between(wait['opened_at'], wait['closed_at']))}")
    else:
        parts.append(f"due {relative(wait['until'], now)}" if wait["until"] else "no due time")
    return ", ".join(parts)


def history(operation: Json, handoff_id: str | None) -> tuple[Sequence[Json], int]:
    """The latest transitions (of one handoff, if it is named), each with its task; and how many came before those."""
    tasks = {unit["handoff_id"]: unit["task"] for unit in operation["units"]}
    every = [each for each in operation["history"] if not handoff_id or each["handoff_id"] == handoff_id]
    latest = [{**each, "task": tasks.get(each["handoff_id"])} for each in every[-_MOST_HISTORY:]]
    return latest, len(every) - len(latest)


def dropped_notice(operation: Json) -> str | None:
    dropped = operation["receipts_dropped"]
    return f"This operation reached a limit, and lost {counted(dropped, 'receipt')}." if dropped else None
