"""Peers that cannot share our environment get one each, made on first use under the user's cache folder."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks import Row
from benchmarks._load import Cost, best_costs
from tests.servers import CACHE


class NotInstalled(Exception):
    pass


_MISSING = (NotInstalled, pytest.skip.Exception)
_NOT_INSTALLED = "{} (not installed)"


def in_turns(ours: Callable[[], Cost], theirs: Callable[[], Cost], peer: str, rounds: int) -> tuple[list[Cost], str]:
    """Our best cost and, unless it is missing, the peer's; and what to call the peer."""
    try:
        return best_costs(ours, theirs, rounds=rounds), peer
    except _MISSING:
        return best_costs(ours, rounds=rounds), _NOT_INSTALLED.format(peer)


def python_with(package: str, version: str, *others: str) -> Path:
    """The interpreter of an environment that holds this release, and meets the other requirements."""
    folder = CACHE / "peers" / f"{package}-{version}-{sys.implementation.cache_tag}"
    python, done = folder / "bin/python", folder / "installed"
    if not (python.exists() and done.exists() and done.read_text() == " ".join(others)):
        print(f"Installing {package} {version} into {folder}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", folder],
            [python, "-m", "pip", "install", "--quiet", f"{package}=={version}", *others],
        ):
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                raise NotInstalled(f"{package} {version}")
        done.write_text(" ".join(others))
    return python


def beside(rows: list[Row], theirs: Callable[[], list[float]]) -> list[Row]:
    """Give each row its peer's figure, or say in it that the peer is missing."""
    try:
        return [row._replace(theirs=figure) for row, figure in zip(rows, theirs(), strict=True)]
    except _MISSING:
        return [row._replace(peer=_NOT_INSTALLED.format(row.peer)) for row in rows]
