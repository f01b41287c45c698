"""Durations as people write them, in options and in the policy."""

import re

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_CENTURY = 100 * 365 * 86_400


def read_duration(value: object) -> float:
    """`value` in seconds, from a number or from text such as `15m`. Raises `ValueError` for anything else."""
    seconds = value
    if isinstance(value, str) and (match := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", value.strip())):
        seconds = float(match[1]) * _UNITS[match[2]]
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= _CENTURY:
        raise ValueError(f"{value!r:.60} is not a duration such as 30, 90s, 15m, 12h or 7d")
    return seconds
