from collections.abc import Iterator

from otel_deadline._export import settings as variables
from otel_deadline._export.report import LOSSES


def _rows(signing: bool) -> Iterator[tuple[str, ...]]:
    yield "Variable", "Meaning", "Default"
    for setting in vars(variables).values():
        if isinstance(setting, variables.Setting) and ("SIGNING" in setting.name) == signing:
            yield f"`{setting.name}`", setting.meaning, setting.default and f"`{setting.default}`"


def settings() -> Iterator[tuple[str, ...]]:
    return _rows(signing=False)


def signing() -> Iterator[tuple[str, ...]]:
    return _rows(signing=True)


def losses() -> Iterator[tuple[str, ...]]:
    yield "`reason`", "Receipts were dropped because"
    yield from ((f"`{reason}`", meaning) for reason, meaning in LOSSES.items())
