"""Which services and tasks a person means by what they typed into a filter."""

from collections.abc import Callable, Collection
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline_processor.engine.labels import OTHER, UNKNOWN
from otel_deadline_processor.store.records import Labels
from otel_deadline_processor.store.units import Filter

_MOST_KNOWN = 30


def match_names(
    wanted: Filter, labels: Collection[Labels], read_stored: Callable[[], Collection[tuple[str, str | None]]]
) -> tuple[Filter, dict[str, Any]]:
    """Return `wanted` with the stored names that its typed ones stand for, and the API's `names`.

    Args:
        wanted: A filter with at most one service and one task.
        labels: Those of the gauges. A name that is among them needs no search.
        read_stored: Reads each service and task that has a unit in the store.
    """
    stored = cache(read_stored)
    chosen, report = wanted.names(), {}
    for column, (key, typed) in enumerate(wanted.names().items()):
        if not typed or not typed[0] or any(each[column] == typed[0] for each in labels):
            continue
        known = {name for each in (*labels, *stored()) if (name := each[column])} - {OTHER, UNKNOWN}
        if typed[0] not in known:
            matched = _matches(typed[0], known)
            chosen[key] = tuple(matched) or typed
            report[key] = {"matched": matched, "known": [] if matched else _nearest_first(typed[0], known)}
    return replace(wanted, services=chosen["service"], tasks=chosen["task"]), report


def _matches(typed: str, known: Collection[str]) -> list[str]:
    """The names that differ only in case and spaces or, if there are none, those that contain what was typed."""
    plain = _plain(typed)
    containing = sorted(name for name in known if plain in _plain(name))
    return [name for name in containing if _plain(name) == plain] or containing


def _plain(name: str) -> str:
    return "".join(name.casefold().split())


def _nearest_first(typed: str, known: Collection[str]) -> list[str]:
    nearest = get_close_matches(typed[:LABEL_LIMIT], known)
    return list(dict.fromkeys([*nearest, *sorted(known)]))[:_MOST_KNOWN]
