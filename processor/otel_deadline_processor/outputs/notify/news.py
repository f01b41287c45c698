"""What a destination should hear, given how an operation stands and what it was last told. Nothing here does I/O.

| Last told | The operation now | News |
| --- | --- | --- |
| Nothing, or `cleared` | Needs a person | `firing` |
| `firing` | Needs a person, at a higher level | `firing` |
| `firing` | Needs a person again, having been resolved since | `firing` |
| `firing` | Needs a person, at the same level or a lower one | None |
| `firing` | Needs nobody, and has settled or has stayed so for `CALM` | `cleared` |
| `firing` | Is gone, because its spans turned out to be part of another run | `cleared` |

A `firing` that cannot be delivered is stored as *missed*. It is made afresh at each attempt, and if the trouble is over
by the time the destination is back, that hears of it in the `cleared`.

A failure that has settled has not got better, so it is not `cleared`. Alertmanager differs in two ways: it must be
reminded of whatever is firing, and its alert is `ended` once the page no longer lists the failure.
"""

from datetime import datetime
from typing import Any, Final, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.outputs.notify.cause import Level, Standing

CALM: Final = 300 * SECOND
"""How long a run that is still going must need nobody to be cleared. Each relapse makes it four times as long."""
TOO_OLD: Final = 86_400 * SECOND
REMIND_EVERY: Final = 60 * SECOND
ALERT_LIFE: Final = 300 * SECOND
"""How long an alert outlives its last reminder, and the least time for which a failure's alert fires."""


class Told(msgspec.Struct, array_like=True):
    """What a destination knows of an operation. It is stored, so only append fields, with a default."""

    unit: dict[str, Any] | None = None
    """The cause in the last `firing`; None if there was none, or it has been cleared."""
    level: int = 0
    at: int = 0
    calm_since: int | None = None
    times_cleared: int = 0
    ended: bool = False
    missed: bool = False
    """The `firing` could not be delivered."""


class News(NamedTuple):
    event: Literal["firing", "cleared", "ended"]
    unit: dict[str, Any]
    """The cause as it is now or, for `cleared`, the run."""
    about: Told
    """The `firing` that this is, repeats or ends."""
    replaces: Told | None = None
    """The `firing` that came before it, and was never cleared."""


class Decision(NamedTuple):
    news: News | None
    told: Told
    """What to store once the news is delivered."""
    wait: int
    """How long until the operation must be looked at again, if its verdicts do not change."""


def if_undelivered(news: News, told: Told) -> Told:
    """What to store while `news` waits for a destination that knows `told`, so that passing trouble is not lost."""
    if told.unit is None or (told.missed and news.about.level > told.level):
        return replace(news.about, missed=True)
    return told


def decide(told: Told, standing: Standing, now: int, *, least: Level, reminding: bool) -> Decision:
    """Apply the table above at the instant `now`.

    `least` is the lowest level that the destination wants, and `reminding` whether it forgets what is not repeated.
    """
    cause, wait = standing.cause, min(standing.wait, TOO_OLD)
    news = None
    known = 0 if told.missed or told.at < standing.resolved_at <= now else told.level
    if cause and cause.level >= max(least, known + 1) and now - (cause.settled_at or now) < TOO_OLD:
        earlier, told = told, Told(cause.unit, cause.level, now, times_cleared=told.times_cleared)
        news = News("firing", cause.unit, told, earlier if earlier.unit and not earlier.missed else None)
    elif told.unit is None:
        return Decision(None, told, wait)
    elif cause:
        told = replace(told, calm_since=None)
        if reminding and not cause.listed and now >= told.at + ALERT_LIFE:
            return Decision(None if told.ended else News("ended", cause.unit, told), replace(told, ended=True), wait)
    else:
        told = replace(told, calm_since=told.calm_since or now)
        left = (told.calm_since or now) + CALM * 4**told.times_cleared - now
        if standing.settled or left <= 0:
            return Decision(News("cleared", standing.run, told), Told(times_cleared=told.times_cleared + 1), wait)
        wait = min(wait, left)
    if reminding and told.unit and (cause or not told.ended):
        news = news or News("firing", cause.unit if cause else told.unit, told)
        return Decision(news, replace(told, ended=False, missed=False), min(wait, REMIND_EVERY))
    return Decision(news, told, wait)


def withdrawal(told: Told, now: int, retention: float) -> News | None:
    """The news about an operation that is gone. There is none if it may just have outlived its `retention` seconds."""
    if told.unit is None or told.missed:
        return None
    if now / SECOND - datetime.fromisoformat(told.unit["began_at"]).timestamp() >= retention:
        return None
    why = "its spans turned out to be part of another run, which is judged in its place"
    unit = {name: value for name, value in told.unit.items() if name != "problem"}
    return News("cleared", unit | {"withdrawn": True, "explanation": why}, told)
