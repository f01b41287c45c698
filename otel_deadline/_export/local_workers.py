"""Which workers on this machine are running, as the locks of `presence` show.

The operating system holds those locks, so they need no Python thread. A process that sends no heartbeats because
native code holds its GIL can still be seen to be alive. One that tries and fails is cut off, and does not count as
running: nothing else would tell the operator that its runs are no longer watched.
"""

import contextlib
from pathlib import Path

from otel_deadline._export import folders, presence
from otel_deadline._export.segment import CAN_LOCK, FileSegment


def local_workers() -> dict[str, bool]:
    """The IDs of the workers that share our spool directory, each with whether it is running. Raises nothing."""
    found = {}
    root = folders.root() if CAN_LOCK else None
    with contextlib.suppress(OSError):
        holders = _lock_holders()
        for path in root.glob("*/*.worker") if root else ():
            # `claim` also gives None for a file that we may not open, which would then look alive for ever.
            with contextlib.suppress(OSError), path.open("r+b"), FileSegment(path).claim() as data:
                status = path.stat()
                is_alive = data is None and (holders is None or _is_running(holders.get(status.st_ino)))
                found[path.stem] = is_alive and not presence.is_cut_off(status)
    return found


def _lock_holders() -> dict[int, str] | None:
    """By a locked file's inode, the ID of the process that locked it. Only Linux tells, so elsewhere this is None."""
    with contextlib.suppress(OSError):
        rows = map(str.split, Path("/proc/locks").read_text().splitlines())
        return {int(row[5].rpartition(":")[2]): row[4] for row in rows if row[1] == "FLOCK"}
    return None


def _is_running(process: str | None) -> bool:
    """A lock stays while a signal has stopped its process. It even outlives it, in a child forked by native code."""
    with contextlib.suppress(OSError):
        if process is not None:
            state = Path("/proc", process, "stat").read_bytes().rpartition(b") ")[2][:1]
            return state not in (b"T", b"Z")
    return False
