"""The words of a message.

Names come from agents, and a message may be shown as Slack's markup, Markdown, HTML or a mail's subject. No escape
means the same in all of those, and chat and mail clients turn even plain `example.com` into a link. So `inert` swaps
each character that could act for one that only looks like it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from otel_deadline.judge import FINDINGS
from otel_deadline_processor.outputs.notify.news import News
from otel_deadline_processor.outputs.wording import counted, printable

_ACTIVE = re.compile(
    r"""
    [<>&@*`~\[\]{}|\\\#$]                     # tags, mentions, entities, emphasis, links and templates
    | (?<![^\W_])_ | _(?![^\W_])              # emphasis, which an underscore inside a word is not
    | :(?=\S) | =(?=\?) | (?<!\w)/            # schemes, emoji codes, a mail header's encoded words, bot commands
    | (?<=\S)[.\u3002\uff0e\uff61](?=[^\W\d]|\d+\.\d|\d\w*[^\W\d])   # host names and addresses, but not 1.5
    """,
    re.VERBOSE,
)
_TO_FULL_WIDTH = 0xFEE0
_DOT = "\N{ONE DOT LEADER}"  # The full-width dot would still separate the parts of a host name.
_ORIGINALS = {code + _TO_FULL_WIDTH: code for code in range(ord("!"), ord("~") + 1)} | {ord(_DOT): ord(".")}
_MOST_GROUPS = 6


class Message(NamedTuple):
    title: str
    lines: list[str]


def inert(text: str | None, longest: int = 80) -> str:
    """`text` on one line, cut to `longest` characters, with nothing left that a client would act on."""
    text = printable(text or "unknown")
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    return _ACTIVE.sub(lambda found: _look_alike(found[0]), text)


def restored(text: str) -> str:
    """`text`, copied from a message, with the characters that `inert` swaps put back."""
    return text.translate(_ORIGINALS)


def _look_alike(char: str) -> str:
    return chr(ord(char) + _TO_FULL_WIDTH) if char.isascii() and char != "." else _DOT


def link(stage_url: str, unit: Mapping[str, Any]) -> str:
    return f"{stage_url}/" if unit.get("withdrawn") else f"{stage_url}/operations/{unit['operation_id']}"


def headline(unit: Mapping[str, Any]) -> str:
    """The problem of a cause, and whose it is."""
    ref = f" ({inert(unit['ref'], 40)})" if unit.get("ref") else ""
    return f"{unit['problem']} in {inert(unit['task'])}{ref}"


def explanation(unit: Mapping[str, Any]) -> str:
    finding = FINDINGS.get(unit.get("problem", ""))
    return inert(f"{finding}; {unit['explanation']}" if finding else unit["explanation"], 280)


def single(news: News, stage_url: str) -> Message:
    """The message about one operation. Its body fits in the 1,000 characters that Teams takes."""
    unit = news.unit
    task = f"{inert(unit['task'])} in {inert(unit['service'], 60)}"
    if unit["handoff_id"] and unit.get("run_task"):
        task += f", a handoff of {inert(unit['run_task'], 60)}"
    lines = [f"Task: {task}"]
    if unit.get("ref"):
        lines.append(f"Ref: {inert(unit['ref'], 128)}")
    verdict = f"{unit['verdict']} / {unit['reason']}"
    if news.event == "firing":
        title = f"{'Needs a person' if unit['severity'] == 'page' else 'Warning'}: {headline(unit)}"
        lines += [f"Verdict: {verdict}", f"Why: {explanation(unit)}", f"Next: {unit['next_action']}"]
    else:
        title = f"Cleared: {headline(news.about.unit or unit)}"
        lines += ["It began and ended while messages could not be delivered"] if news.about.missed else []
        lines += ["Resolved by a person"] if unit.get("resolved") else []
        lines += [] if unit.get("withdrawn") else [f"Verdict now: {verdict}"]
        lines.append(f"Why: {explanation(unit)}")
    return Message(title, [*lines, link(stage_url, unit)])


def summary(many: Sequence[News], stage_url: str) -> Message:
    """One message for many operations: the largest groups by task and problem, with those that page first."""
    groups = Counter(
        (-news.about.level, news.unit["problem"], news.unit["task"], news.unit["service"])
        for news in many
        if news.event == "firing"
    )
    firing, cleared = groups.total(), len(many) - groups.total()
    shown = sorted(groups, key=lambda group: (group[0], -groups[group]))[:_MOST_GROUPS]
    lines = [f"{groups[key]:,} {key[1]}: {inert(key[2], 60)} in {inert(key[3], 40)}" for key in shown]
    if rest := firing - sum(groups[key] for key in shown):
        lines.append(f"{rest:,} more")
    if cleared:
        lines.append(f"{cleared:,} cleared")
    title = f"{counted(firing, 'run')} {'needs' if firing == 1 else 'need'} a person"
    return Message(title if firing else f"Cleared: {counted(cleared, 'run')}", [*lines, f"{stage_url}/"])
