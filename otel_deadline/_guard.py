"""Keeps the SDK's own faults from reaching the application.

Bookkeeping catches `Exception` and hands it to `contain`, which logs where it happened. Logs are often exported, so
the report holds nothing of the application's: no exception message, source line, file path or `exc_info`. It lists
exception types, and the frames of this package, OpenTelemetry and the standard library by module name and line.

A contained fault would go unnoticed in a test. If `OTEL_DEADLINE_FAULT_FILE` names a file, each report is also
appended to it as a line of JSON, so that a test suite can fail on the faults of any thread or child process.
"""

import json
import logging
import os
import sys
from contextlib import suppress
from functools import cache
from itertools import groupby
from traceback import walk_tb
from types import FrameType

log = logging.getLogger("otel_deadline")

_MAX_FRAMES = 30
_MAX_CHAINED = 5
_STANDARD_LIBRARY = (os.path.dirname(logging.__path__[0]), "<frozen ")
_reported: set[tuple[object, ...]] = set()


@cache
def warn_once(message: str) -> None:
    """Log a warning the first time that it is given. Every message is remembered, so keep their number small."""
    log.warning(message)


def contain(doing: str, error: Exception) -> None:
    """Report a fault that the caller has caught, once for each place in this package. Never raises.

    Args:
        doing: Completes "otel-deadline could not ...". It must hold none of the application's text.
        error: The exception that was caught.
    """
    with suppress(Exception):  # The application's log handlers run here, and may fail too.
        file = os.environ.get("OTEL_DEADLINE_FAULT_FILE")
        ours = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__) if _package(frame) == __package__]
        place = (file, doing, *ours[-1:])
        if place in _reported:
            return
        _reported.add(place)  # Before logging, because a log handler may start a span and meet the same fault.
        report = "\n".join([f"otel-deadline could not {doing}: {type(error).__name__}", *_traceback(error)])
        if file:
            with suppress(OSError), open(file, "a", encoding="utf-8") as faults:
                faults.write(json.dumps({"doing": doing, "report": report}) + "\n")
        log.warning(report)


def _traceback(error: BaseException) -> list[str]:
    """The frames of an exception, innermost last, and then those of the exceptions that led to it."""
    lines: list[str] = []
    for _ in range(_MAX_CHAINED):
        frames = [_describe(frame, line) for frame, line in walk_tb(error.__traceback__)]
        lines += [frame for frame, _repeats in groupby(frames)][-_MAX_FRAMES:]
        earlier = error.__cause__
        if earlier is None and not error.__suppress_context__:
            earlier = error.__context__
        if earlier is None:
            break
        error = earlier
        lines.append(f"It followed {type(error).__name__}")
    return lines


def _describe(frame: FrameType, line: int) -> str:
    package, code = _package(frame), frame.f_code
    # An application's module may have the name of a standard one, so the file's folder is checked as well.
    standard = package in sys.stdlib_module_names and code.co_filename.startswith(_STANDARD_LIBRARY)
    if standard or package in (__package__, "opentelemetry"):
        return f"  {frame.f_globals['__name__']}, line {line}, in {code.co_qualname}"
    return "  (other code)"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
