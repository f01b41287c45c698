"""Turns what `observe.py` saw into the cells of the table. A cell that is no tick says what is seen instead."""

from .expected import YES

QUIET = ("working", "uncertain", "unverified")


def verdicts(*moments):
    return {unit["verdict"] for units in moments for unit in units}


def is_quiet(play):
    return all(verdict.startswith(QUIET) for verdict in verdicts(*play["turns"], play["end"])) and has_ended(play)


def has_ended(play):
    return bool(play["end"]) and all(unit["stop"] for unit in play["end"])


def _ending(play, expected):
    if not has_ended(play):
        return "Never ends"
    verdict = play["end"][0]["verdict"].partition("/")[0]
    return YES if verdict == expected else f"`{verdict}`"


def _hang(units):
    if "stalled/silent" not in verdicts(units):
        return "No"
    return YES if any("search" in unit["calls"] for unit in units) else "Unnamed"


def cells(plays):
    healthy, long_limit = plays["healthy"], plays["long_limit"]
    limit = _ending(long_limit, "bounded_stop")
    return (
        YES if all(units and not units[0]["stop"] for units in healthy["turns"][1:]) else "No",
        YES if is_quiet(healthy) and is_quiet(plays["sub_agent"]) else "No",
        YES if "stalled/looping" in verdicts(*plays["cycle"]["turns"]) else "No",
        _hang(plays["blocked"]["blocked"]),
        _ending(plays["step_limit"], "bounded_stop"),
        "No `looped`" if limit == YES and "looped" not in long_limit["end"][0]["findings"] else limit,
        _ending(plays["error"], "failed"),
    )
