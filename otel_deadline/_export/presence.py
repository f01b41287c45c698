"""Proof that a process has died, for the other processes of its service.

A process that sends heartbeats keeps a file named after its worker ID locked in the spool, and removes the file when it
shuts down. The operating system releases the lock when a process dies, so a file that can be locked is a dead one's.
The file is one byte long, or two while the process's requests are failing.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from otel_deadline._export.segment import FileSegment

_SUFFIX = ".worker"
_NAME = re.compile(r"[0-9a-f]{16}\.worker")


def mark_alive(directory: Path, worker_id: str) -> FileSegment | None:
    """Create and lock this process's file. None if the disk refuses: its death is then found by silence."""
    with contextlib.suppress(OSError):
        return FileSegment.create(directory, b"\n", name=worker_id + _SUFFIX)
    return None


def mark_cut_off(file: FileSegment, cut_off: bool) -> None:
    with contextlib.suppress(OSError):
        os.truncate(file.path, 2 if cut_off else 1)


def is_cut_off(status: os.stat_result) -> bool:
    return status.st_size > 1


def find_dead(directory: Path, own_id: str) -> Iterator[str]:
    """Yield the worker IDs of dead processes, and remove their files."""
    with contextlib.suppress(OSError):
        for name in os.listdir(directory):
            if not _NAME.fullmatch(name) or name == own_id + _SUFFIX:
                continue
            file = FileSegment(path := directory / name)
            with file.claim() as data:
                if not data:  # An empty file is one that its owner is about to lock.
                    continue
                file.remove()
            yield path.stem
