"""Which folder of the spool belongs to which service and destination.

Processes that share a folder send each other's receipts, each with its own credentials. So the name of a folder is a
digest of what must be equal for that to be right:

- A named service: its name and the destination's identity. Credentials are left out, so a token can be rotated.
- A service with no name: the credentials too, because nothing else tells two such applications apart.
"""

import contextlib
import hashlib
import os
import re
import stat
from pathlib import Path

from otel_deadline._export import lines, settings
from otel_deadline._export.destination import Destination
from otel_deadline._export.segment import FileSegment


def root() -> Path | None:
    """The spool's directory, or None if the spool is turned off."""
    chosen = settings.SPOOL.read()
    if chosen.lower() == "off":
        return None
    if chosen:
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "otel-deadline", "spool")


def name(service: str, destination: Destination) -> str:
    """The folder in which `service` keeps its receipts for `destination`."""
    shared = f"{re.sub('[^A-Za-z0-9_-]', '_', service)[:40]}-{_digest((service, destination.identity))}"
    if service and not service.startswith("unknown_service"):
        return shared
    return f"{shared}.{_digest(destination.credentials)}"


def without_credentials(folder: Path) -> Path | None:
    """For the folder of a service with no name, the one that release 0.1.0 used whatever the credentials."""
    return folder.with_suffix("") if folder.suffix else None


def segments_in(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """The segments that only this user can have written. Raises `OSError` if the folder cannot be read."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return []
    found = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            status = (path := folder / name).lstat()
            # An empty file is one that its writer has yet to lock.
            usable = stat.S_ISREG(status.st_mode) and status.st_size and status.st_uid == os.geteuid()
            if usable and name.endswith(lines.SUFFIX):
                found.append((path, status))
    return found


def left_behind(folder: Path) -> list[Path]:
    """The folder's segments, oldest first, or none if a living process has one locked, and so will send them itself."""
    try:
        paths = sorted(path for path, _ in segments_in(folder))
    except OSError:
        return []
    return [] if any(FileSegment(path).is_locked() for path in reversed(paths)) else paths


def for_other_destinations(folder: Path) -> list[Path]:
    """The other folders of this folder's service, and of any service whose name is written alike."""
    service = folder.name.rpartition("-")[0]
    return [each for each in folder.parent.glob("*") if each.name.rpartition("-")[0] == service and each != folder]


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
